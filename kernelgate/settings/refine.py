"""Settings for the model behind the repair loop."""

from kernelgate.schemas.limits import Strict


class ModelSettings(Strict):
    pass
