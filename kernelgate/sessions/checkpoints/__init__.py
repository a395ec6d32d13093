"""When a checkpoint is taken, and how it is stored and restored."""
