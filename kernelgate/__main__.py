"""Makes `python -m kernelgate` the same as the `kernelgate` command."""

from kernelgate.cli.main import main

main()
