"""A session's working directory, and the store's record of it."""
