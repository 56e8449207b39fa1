"""What runs on each worker during a fit: its shard of the rows, and the passes over their pages."""
