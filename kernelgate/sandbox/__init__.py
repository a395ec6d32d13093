"""The runtime image, nsjail, runsc, cgroups and checks of the host.

Every process for user code is started through `Jail.start`.
"""
