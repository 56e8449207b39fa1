"""Jobs on real worker processes that are killed, frozen, added and retired while they work."""
