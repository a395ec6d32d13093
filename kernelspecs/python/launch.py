"""Starts ipykernel with the changes in `kernelgate_python`."""

from kernelgate_python.app import main

main()
