"""The parts of the integration with Lightning."""
