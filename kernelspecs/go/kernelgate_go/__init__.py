"""What the Go adapter needs to know about Go: its statements, and gophernotes' errors."""
