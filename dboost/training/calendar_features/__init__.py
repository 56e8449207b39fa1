"""Features for date columns: the time of day, the weekday, and the other parts that beat chance.

Start reading at `selection`. `requests` runs on the workers, and the other files on the reducer.
"""
