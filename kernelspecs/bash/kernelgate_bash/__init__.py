"""A Jupyter kernel for Bash: one lasting shell, and a small Python process that drives it."""
