"""Settings for one-shot runs."""

from kernelgate.schemas.limits import Strict


class RunSettings(Strict):
    pass
