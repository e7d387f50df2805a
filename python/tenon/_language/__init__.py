"""Language models: reading checkpoints, tokenising, sampling and generating text."""
