"""The parts of the Loader for torchft."""
