"""Searching for parameters, on the caller.

A *trial* fits one setting on each *split* of the rows in turn, until it falls behind the *leader*, which is the
best trial so far. The *winner* is the trial that beats the defaults most surely, and the final fit has its setting.
"""
