"""Makes one iteration's steps, as the engine in Rust directs."""
