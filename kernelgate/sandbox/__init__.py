"""The runtime image, nsjail, runsc, cgroups and checks of the host.

`jail.py` is the only place that starts a process for user code.
"""
