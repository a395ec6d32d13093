"""Settings for the plugin and MCP."""

from kernelgate.schemas.limits import Strict


class ModelRouteSettings(Strict):
    pass
