"""Installing packages into a session."""

from kernelgate.gateway.operations import Operations

operations = Operations()
