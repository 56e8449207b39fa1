"""From a source to binned pages, in the order that a row meets the files.

`schema` gives the columns their roles. `sketch` runs the first pass, in which the workers make `summaries`, and
chooses the bins. In the second pass, `binning` has `page_reader` cut the rows into pages and `converters` bin them.
"""
