"""Jupyter's own API: kernelspecs, kernels and sessions over HTTP, and a kernel's websocket.

A kernel is one of our sessions. What Jupyter calls a session only gives a kernel a path, and is
called a binding here.
"""
