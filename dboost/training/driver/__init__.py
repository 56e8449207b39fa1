"""What runs in the caller's process: planning a fit, its loop over the rounds, and its checkpoints."""
