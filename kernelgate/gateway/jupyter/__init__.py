"""Jupyter's own API."""
