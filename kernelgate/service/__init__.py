"""The interface that every front door calls, and its form on one machine."""
