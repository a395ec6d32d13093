"""What `kernelgate setup` does. It runs as root and announces each change before making it."""
