"""Builds everything, and owns start, reload and stop."""
