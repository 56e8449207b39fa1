"""The version, which every process of a job must share."""

__version__ = "0.1.0"
