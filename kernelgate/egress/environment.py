"""The environment variables that point programs in a sandbox at the proxy and the mirrors."""

from collections.abc import Mapping

from kernelgate.guest.tunnel import PORT
from kernelgate.settings.contents import GoSettings, MirrorSettings, Registry

ORIGIN = f"http://127.0.0.1:{PORT}"

_PROXY = {"http_proxy": ORIGIN, "https_proxy": ORIGIN, "no_proxy": "localhost,127.0.0.1,::1"}
_MIRRORS: dict[Registry, dict[str, str]] = {
    "pip": {"PIP_INDEX_URL": f"{ORIGIN}/pip/", "UV_DEFAULT_INDEX": f"{ORIGIN}/pip/"},
    # A lock file would otherwise name this address, and be of no use outside the sandbox.
    "npm": {
        "NPM_CONFIG_REGISTRY": f"{ORIGIN}/npm/",
        "NPM_CONFIG_OMIT_LOCKFILE_REGISTRY_RESOLVED": "true",
    },
    "go": {"GOPROXY": f"{ORIGIN}/go"},
}
"""apt reads no variable. A file in the image sends its requests for Debian to the proxy."""
# A cache would count against the session's disk, and the rest ask for what no mirror here has.
_INSTALLERS = {
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_PROGRESS_BAR": "off",
    "NPM_CONFIG_AUDIT": "false",
    "NPM_CONFIG_FUND": "false",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
}


def variables(proxied: bool, mirrors: Mapping[Registry, MirrorSettings]) -> dict[str, str]:
    """Returns those variables.

    An installer with no mirror goes to its usual registry if the sandbox may reach any host.
    Otherwise it still asks the server, which tells it at once how to get a mirror.
    """
    found = dict(_INSTALLERS)
    for registry, pointers in _MIRRORS.items():
        if registry in mirrors or not proxied:
            found |= pointers
    if isinstance(go := mirrors.get("go"), GoSettings) and go.unchecked:
        found["GONOSUMDB"] = ",".join(go.unchecked)
    if proxied:
        found |= _PROXY | {name.upper(): value for name, value in _PROXY.items()}
        found["NODE_USE_ENV_PROXY"] = "1"
    return found
