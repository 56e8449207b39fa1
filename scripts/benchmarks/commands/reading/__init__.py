"""The speed of reading each kind of source, beside that source's own library."""
