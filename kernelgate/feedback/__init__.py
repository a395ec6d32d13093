"""Pure functions from an execution to the text that a model reads."""
