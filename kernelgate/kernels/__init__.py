"""The host's side of a kernel: languages, the link to the relay, and the supply of new kernels.

`kernel.py` is the way in to one kernel, and `kernel_pool.py` to getting one. `capacity.py` decides
whether the server has room for it.
"""
