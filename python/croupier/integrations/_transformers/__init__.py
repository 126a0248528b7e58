"""The parts of the Hugging Face Trainer, and of TRL's trainers on top of it."""
