"""Finds the registries that this machine's own pip, npm, Go and apt use, for `--packages`.

It reads each tool's documented files and variables, since the tool itself may be missing, and npm
refuses to print a token. Under sudo it reads the files of the user who called sudo.
"""

import base64
import configparser
import contextlib
import netrc
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from pydantic import ValidationError

from kernelgate.errors import ConfigurationError
from kernelgate.settings import Settings, describe
from kernelgate.settings.contents import PUBLIC, PackageSettings, Registry

Fields = dict[str, Any]
"""The fields of one mirror's settings. There are none if the host uses no registry over HTTP."""

_FILE_HOSTS = {"pypi.org": "files.pythonhosted.org", "proxy.golang.org": "storage.googleapis.com"}
"""Where public registries keep files. A host behind a proxy cannot see that these are public."""
_DEBIAN_SUITES = ("bullseye", "bookworm", "trixie", "forky", "duke")


def with_host_registries(settings: Settings) -> Settings:
    """Returns the settings with the host's registry for each mirror that has no `url`.

    It does so only if `packages.from_host` is set. Call it before root is dropped.
    """
    if not settings.packages.from_host:
        return settings
    fields = settings.packages.model_dump()
    found: dict[Registry, Fields] = {
        "pip": _find_pip(),
        "npm": _find_npm(),
        "go": _find_go(),
        "apt": _find_apt(settings.debian_mirror),
    }
    for registry in found.keys() - settings.packages.mirrors.keys():
        own = found[registry]
        fields[registry] |= {name: own[name] for name in own if not fields[registry][name]}
        urls = (own.get("url", ""), *own.get("extra_urls", ()))
        fields["file_hosts"] += filter(None, (_FILE_HOSTS.get(_host(url)) for url in urls))
    try:
        return settings.model_copy(update={"packages": PackageSettings.model_validate(fields)})
    except ValidationError as error:
        raise ConfigurationError(
            f"this machine's own setting for {describe(error)}. Name that mirror in `[packages]`"
        ) from error


def _find_pip() -> Fields:
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf")]
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if not os.path.exists(named):
        files += [_home() / ".pip/pip.conf", _config_home() / "pip/pip.conf"]
    files += [Path(sys.prefix, "pip.conf"), Path(named)]
    parser = configparser.RawConfigParser(strict=False)
    for path in files if named != os.devnull else ():
        try:
            parser.read_string(_read(path))
        except configparser.Error:
            # Its message may quote a password.
            raise ConfigurationError(f"pip's settings in {path} cannot be parsed") from None
    sections = (parser[name].items() for name in ("global", "install") if name in parser)
    pairs = [*(pair for section in sections for pair in section), *_variables("pip_").items()]
    options = {name.replace("_", "-"): value for name, value in pairs}
    if parser.BOOLEAN_STATES.get(options.get("no-index", "").lower()):
        return {}
    extra_urls = options.get("extra-index-url", "").split()
    return _in_order([*extra_urls, options.get("index-url", PUBLIC["pip"])])


def _find_npm() -> Fields:
    given = _variables("npm_config_")
    prefix = Path(shutil.which("node") or "/usr/local/bin/node").parent.parent
    options: dict[str, str] = {}
    for path in ("/etc/npmrc", prefix / "etc/npmrc", given.get("userconfig") or _home() / ".npmrc"):
        text = re.sub(r"\$\{(\w+)\??\}", lambda name: os.getenv(name[1], ""), _read(Path(path)))
        options |= _assignments(text)
    options |= given
    scopes = {name: url for name, url in options.items() if re.fullmatch("@.*:registry", name)}
    return {
        "url": _with_npm_login(options.get("registry", PUBLIC["npm"]), options),
        "scopes": {n.partition(":")[0]: _with_npm_login(url, options) for n, url in scopes.items()},
    }


def _with_npm_login(url: str, options: dict[str, str]) -> str:
    """Adds the credentials that npm has for the longest part of the URL's path."""
    place = url.partition("//")[2].rstrip("/")
    while place:
        for start in (f"//{place}/:", f"//{place}:"):
            if token := options.get(f"{start}_authToken"):
                return _with_login(url, "", token)
            if pair := options.get(f"{start}_auth"):
                return _with_login(url, *_from_base64(pair).partition(":")[::2])
            if password := options.get(f"{start}_password"):
                return _with_login(url, options.get(f"{start}username", ""), _from_base64(password))
        place = place.rpartition("/")[0]
    return url


def _find_go() -> Fields:
    options = _assignments(_read(Path(os.environ.get("GOENV") or _config_home() / "go/env")))
    options |= {name: value for name, value in os.environ.items() if value}
    database = options.get("GOSUMDB", "").split()
    private = options.get("GONOSUMDB") or options.get("GOPRIVATE", "")
    # `direct` is left out, since it would have the server clone any repository that code names.
    return _in_order(re.split("[,|]", options.get("GOPROXY", PUBLIC["go"]))) | {
        "unchecked": ["*"] if database == ["off"] else [*filter(None, private.split(","))],
        "checksums_url": next(filter(_is_http, database), PUBLIC["go-checksums"]),
    }


def _find_apt(debian_mirror: str | None) -> Fields:
    """Finds the mirror that the image came from, else the host's Debian mirror, else Debian's own.

    Other vendors' repositories borrow the names of Debian's suites, but seldom have their updates.
    """
    listed = _apt_sources()
    main = [(url, suite) for url, suite in listed if suite in _DEBIAN_SUITES]
    main.sort(key=lambda source: (source[0], f"{source[1]}-updates") not in listed)
    urls = [*(debian_mirror or "").split(), *(url for url, _ in main)]
    security = (url for url, suite in listed if suite in [f"{s}-security" for s in _DEBIAN_SUITES])
    return {
        "url": next(filter(_is_http, urls), PUBLIC["apt"]),
        "security_url": next(filter(_is_http, security), PUBLIC["apt-security"]),
    }


def _apt_sources() -> list[tuple[str, str]]:
    """Returns the URL and the suite of each of the host's sources for the component `main`."""
    if not shutil.which("apt-get"):
        return []
    command = ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI) $(RELEASE)"]
    command += ["Identifier: Packages", "Component: main"]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    found = []
    for url, _, suite in (line.partition(" ") for line in printed.splitlines()):
        # Debian's cloud images name their mirror in a file of its own.
        if listing := re.fullmatch(r"mirror\+file:(.*?)/?", url):
            url = next(filter(_is_http, _read(Path(listing[1])).split()), "")
        found.append((url, suite))
    return found


def _in_order(urls: Iterable[str]) -> Fields:
    """Returns the fields for mirrors that are asked in this order, with logins from `.netrc`."""
    logins = {}
    with contextlib.suppress(OSError, netrc.NetrcParseError, UnicodeError):
        logins = netrc.netrc(os.environ.get("NETRC") or _home() / ".netrc").hosts
    usable = []
    for url in filter(_is_http, urls):
        user, _, password = logins.get(_host(url), ("", "", ""))
        usable.append(_with_login(url, user, password) if password else url)
    return {"extra_urls": usable[:-1], "url": usable[-1]} if usable else {}


def _with_login(url: str, user: str, password: str) -> str:
    scheme, _, place = url.partition("://")
    if "@" in place.partition("/")[0]:
        return url
    return f"{scheme}://{quote(user, safe='')}:{quote(password, safe='')}@{place}"


def _is_http(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def _host(url: str) -> str:
    """Returns the URL's host, or nothing for a malformed URL, which validation then reports."""
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _from_base64(text: str) -> str:
    try:
        return base64.b64decode(text).decode()
    except ValueError:
        raise ConfigurationError("a password in npm's settings is not base64") from None


def _assignments(text: str) -> dict[str, str]:
    found = re.findall(r"(?m)^[ \t]*([^\s#;=][^\s=]*)[ \t]*=[ \t]*(\S.*?)\s*$", text)
    return {name: value.strip("\"'") for name, value in found}


def _variables(prefix: str) -> dict[str, str]:
    """Returns the variables that have this prefix in either case, by the rest of their names."""
    given = ((name.lower(), value) for name, value in os.environ.items() if value)
    return {name.removeprefix(prefix): value for name, value in given if name.startswith(prefix)}


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace")
    except OSError:
        return ""


def _home() -> Path:
    caller = os.environ.get("SUDO_USER", "") if os.geteuid() == 0 else ""
    return Path(os.path.expanduser(f"~{caller}"))


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or _home() / ".config")
