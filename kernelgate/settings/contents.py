"""Settings for what sandboxes hold beyond the image's own contents."""

from kernelgate.schemas.limits import Strict


class PackageSettings(Strict):
    pass
