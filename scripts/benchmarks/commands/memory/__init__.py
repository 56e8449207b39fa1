"""The peak memory of each process as the data outgrows the workers."""
