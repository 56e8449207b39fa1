"""What all formats share. Start at `pieces`, then see how `piecewise` makes one table of them."""
