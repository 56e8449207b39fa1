"""Writing results whole and away from the job's data. Start at `files` for a file, `folders` for a folder."""
