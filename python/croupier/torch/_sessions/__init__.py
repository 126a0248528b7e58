"""A Loader's data once it is open: its index, its passes and its saved state."""
