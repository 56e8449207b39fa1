"""Training on a card: whether it gives the CPU's model, and how fast it is."""
