"""Samples of the rows that take a pass of their own. `dboost.learning.sampling` says which rows are drawn.

An even sample for one round needs no such pass, because it is drawn while the gradients are stored. `in_place`
draws by gradient for one round. The other files serve samples that are copied to new pages for several rounds.
"""
