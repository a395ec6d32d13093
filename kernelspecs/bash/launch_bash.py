"""Starts the Bash kernel. The one argument is its connection file."""

import os
import sys

# The folder of this kernelspec, and the one that holds the `kernelgate` package.
folder = os.path.dirname(__file__)
sys.path += [folder, os.path.dirname(os.path.dirname(folder))]

from kernelgate_bash.kernel import BashKernel  # noqa: E402

BashKernel(sys.argv[1]).serve()
