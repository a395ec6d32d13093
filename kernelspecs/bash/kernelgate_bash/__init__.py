"""A Jupyter kernel for Bash: one long-lived shell, and a small Python process that drives it."""
