"""The environment variables that point programs in a sandbox at the proxy and the mirrors."""

from collections.abc import Collection

from kernelgate.guest.tunnel import PORT
from kernelgate.settings.contents import Registry

ORIGIN = f"http://127.0.0.1:{PORT}"

_PROXY = {"http_proxy": ORIGIN, "https_proxy": ORIGIN, "no_proxy": "localhost,127.0.0.1,::1"}
_MIRRORS: dict[Registry, dict[str, str]] = {
    "pip": {"PIP_INDEX_URL": f"{ORIGIN}/pip/"},
    "npm": {"NPM_CONFIG_REGISTRY": f"{ORIGIN}/npm/"},
}
# A cache would count against the session's disk, and the rest ask for what no mirror here has.
_INSTALLERS = {
    "PIP_NO_CACHE_DIR": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_PROGRESS_BAR": "off",
    "NPM_CONFIG_AUDIT": "false",
    "NPM_CONFIG_FUND": "false",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
}


def variables(proxied: bool, mirrors: Collection[Registry]) -> dict[str, str]:
    """Returns those variables, or none if the sandbox has neither the proxy nor a mirror."""
    found = {name: value for registry in mirrors for name, value in _MIRRORS[registry].items()}
    if proxied:
        found |= _PROXY | {name.upper(): value for name, value in _PROXY.items()}
        found["NODE_USE_ENV_PROXY"] = "1"
    return found and found | _INSTALLERS
