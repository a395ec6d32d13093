"""Identifies the caller, and enforces what the caller's key allows."""
