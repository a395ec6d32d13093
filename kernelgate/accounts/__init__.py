"""Identifies the caller, and enforces what the caller's API key allows.

In this package, a "key" is always an API key.
"""
