"""Features for category columns of many values: target statistics, and native splits beyond one byte.

| File | Runs on | Holds |
|---|---|---|
| `encoder` | the reducer | Which features each column gets, and making them |
| `evidence` | the reducer | Whether a column's effects are real, and whether they carry over to other rows |
| `tallies` | the reducer | A column's categories, their sums, and the features' values |
| `effects` | the reducer | The arithmetic of one output's statistics |
| `screening` | the reducer | What a sample of rows says about copies, pairs, slopes and orders |
| `migration` | the reducer | Going on from the statistics of the first release |
| `folds` | the workers | Which rows a row's statistics come from |
| `requests` | the workers | Sampling, summing and encoding the pages |
"""
