"""Iceberg tables. `finding` recognises them without PyIceberg, and the other modules import it."""
