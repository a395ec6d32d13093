"""Measurements against real servers. Each is run as root, as `python -m benchmarks.NAME`."""
