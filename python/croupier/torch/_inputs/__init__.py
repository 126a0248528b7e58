"""What a user describes to a Loader: sources, mixes, packing and budgets."""
