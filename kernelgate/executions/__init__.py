"""One cell, command or other shell message: driving it in a sandbox, and storing its record."""
