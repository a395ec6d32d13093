"""One cell or other shell message, from its turn to its record."""
