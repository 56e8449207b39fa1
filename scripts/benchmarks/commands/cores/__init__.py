"""What limits a fit on many cores, measured in ways that need only a few."""
