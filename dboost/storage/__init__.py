"""The only code that opens files. Data comes in through `sources`, and results go out through `outputs`."""
