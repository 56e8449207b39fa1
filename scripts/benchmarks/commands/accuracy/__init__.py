"""Test loss with default settings on a folder of real tables, against the best of three peers."""
