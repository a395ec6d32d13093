"""Sessions in memory: their queues of work, their kernels, their files and their checkpoints."""
