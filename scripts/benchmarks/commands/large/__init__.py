"""Time to a given loss on a large table, where each library may sample."""
