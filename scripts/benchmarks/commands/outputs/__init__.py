"""Time to a given loss with many classes or many targets."""
