"""Outrigger: rate limits, safe retries, logs and metrics for programs that cannot be changed."""

__version__ = "0.3.0"
