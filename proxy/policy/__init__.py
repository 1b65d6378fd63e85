"""Decisions without I/O. Each is handed the time and a random source, so a day of traffic is tested at once."""
