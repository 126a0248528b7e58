"""Fits the Loader to training frameworks. Each module needs only its own framework."""
