"""kernelgate: stateful Jupyter kernels, each in its own gVisor sandbox under nsjail."""

__version__ = "0.1.0"
