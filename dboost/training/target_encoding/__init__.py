"""Features for category columns of many values: target statistics, and native splits beyond one byte.

Start reading at `encoder`. `requests` and `folds` run on the workers, and the other files on the reducer.
"""
