"""The interface that every route calls, and its form on one machine."""
