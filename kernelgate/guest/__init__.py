"""All that runs inside a sandbox, and the frame codec that both ends share.

It imports nothing else of kernelgate and needs only Python and pyzmq. User code can take it
over, so the host trusts none of what it says.
"""
