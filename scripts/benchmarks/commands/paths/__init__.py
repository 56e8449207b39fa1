"""Every way to train and predict, timed beside the peer that has it."""
