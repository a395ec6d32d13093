"""Starts the Go kernel. The one argument is its connection file."""

import os
import sys

# The folder of this kernelspec, and the one that holds the `kernelgate` package.
folder = os.path.dirname(__file__)
sys.path += [folder, os.path.dirname(os.path.dirname(folder))]

from kernelgate_go.kernel import GoKernel  # noqa: E402

GoKernel(sys.argv[1]).serve()
