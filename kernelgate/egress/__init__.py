"""A sandbox's only way out: an HTTP proxy to named hosts, and the operator's package mirrors.

It is given byte streams from a sandbox, trusts nothing in them, and makes every connection itself.
"""
