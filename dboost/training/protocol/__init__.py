"""What the caller, the reducer and the workers exchange, and the interfaces that a runner lends them."""
