"""A sandbox's only network access: an HTTP proxy to named hosts, and the package mirrors.

It is given byte streams from a sandbox, trusts nothing in them, and makes every connection itself.
"""
