"""The processes that decode ahead of need, and how rows travel between them."""
