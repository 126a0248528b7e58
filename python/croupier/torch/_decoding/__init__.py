"""Runs the user's functions: records become rows, and rows become a batch."""
