"""One file a kind of term; `encoding.py` joins them into a model's columns."""
