"""The ranks that step together, and the messages between them."""
