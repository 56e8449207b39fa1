"""Test loss after a search of limited time on a folder of real tables, against the best untuned peer."""
