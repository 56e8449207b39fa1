"""Arrays in, arrays out: sketches, bins, objectives, metrics and sampling."""
