"""The browser notebook: its page, signing in, and the routes that only it needs."""
