"""A trained model, its file, and what it says of new rows and of itself."""
