"""Opens the checkpoints of release 0.1.0."""
