"""One-shot runs."""
