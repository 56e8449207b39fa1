"""What all stored formats share: finding files and noticing changes. Start at `listing`."""
