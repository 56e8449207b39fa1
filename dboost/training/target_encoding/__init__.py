"""Features for category columns of many values: target statistics, and native splits beyond one byte.

Start reading at `encoder`. `requests` and `naming` hold what the shards are asked, and they answer with the help of
`codes`, `folds` and `outputs`. The other files run on the reducer.
"""
