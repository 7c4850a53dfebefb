"""One file a penalty."""
