"""Settings for what sandboxes hold beyond the image's own contents."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from kernelgate.schemas.limits import Amount, Strict
from kernelgate.settings.access import HostPattern

Registry = Literal["pip", "npm", "go", "apt"]
REGISTRIES: tuple[Registry, ...] = ("pip", "npm", "go", "apt")
PUBLIC = {
    "pip": "https://pypi.org/simple",
    "npm": "https://registry.npmjs.org",
    "go": "https://proxy.golang.org",
    "go-checksums": "https://sum.golang.org",
    "apt": "http://deb.debian.org/debian",
    "apt-security": "http://deb.debian.org/debian-security",
}
"""What each tool uses where nothing is configured."""

_Requirement = Annotated[str, Field(pattern=r"^[A-Za-z0-9@][^\x00-\x1f]*$")]
_NamePattern = Annotated[str, Field(pattern=r"^[A-Za-z0-9@*][A-Za-z0-9@*/._+~-]*$")]


def _http_url(url: SecretStr) -> SecretStr:
    try:
        parts = urlsplit(url.get_secret_value())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        # Its message may quote the password.
        usable = False
    if not usable or parts.query or parts.fragment:
        raise ValueError("must be an http or https URL with no query; percent-encode a password")
    return url


_Url = Annotated[SecretStr, AfterValidator(_http_url)]


class MirrorSettings(Strict):
    """The mirror of one package registry, from which sessions may install."""

    url: _Url | None = None
    extra_urls: list[_Url] = Field(default_factory=list)
    """Mirrors that are asked before `url`. A package comes from the first that has it."""
    allow: list[_NamePattern] | None = None
    """Patterns for the names of the packages that may be installed, or None for all."""

    def urls_for(self, section: str) -> list[SecretStr]:
        """Returns the mirrors to ask, in order, for that section of the registry."""
        return [*self.extra_urls, self.url] if self.url else []


class NpmSettings(MirrorSettings):
    """The mirror for npm, whose sections are the scopes."""

    scopes: dict[Annotated[str, Field(pattern="^@")], _Url] = Field(default_factory=dict)
    """The mirror that alone is asked for each of these scopes."""

    def urls_for(self, section: str) -> list[SecretStr]:
        return [self.scopes[section]] if section in self.scopes else super().urls_for(section)


class GoSettings(MirrorSettings):
    """The module proxy for Go."""

    checksums_url: _Url | None = None
    """Where Go's checksum database is, if the module proxy does not serve it."""
    unchecked: list[Annotated[str, Field(pattern=r"^[^,\x00]+$")]] = Field(default_factory=list)
    """Patterns for the modules that are not looked up in that database, as in `GONOSUMDB`."""


class AptSettings(MirrorSettings):
    """The mirror of Debian's archive. Its security updates are a section with its own URL."""

    security_url: _Url | None = None
    """By default this is `url` with `-security` added, where most mirrors have them."""

    def urls_for(self, section: str) -> list[SecretStr]:
        if section == "debian-security" and self.url:
            usual = f"{self.url.get_secret_value().rstrip('/')}-security"
            return [self.security_url or SecretStr(usual)]
        return super().urls_for(section)


class BakeSettings(Strict):
    """The packages that `setup` adds to the image."""

    apt: list[_Requirement] = Field(default_factory=list)
    pip: list[_Requirement] = Field(default_factory=list)
    npm: list[_Requirement] = Field(default_factory=list)

    @property
    def wanted(self) -> bool:
        return bool(self.apt or self.pip or self.npm)


class PackageSettings(Strict):
    """The `[packages]` table."""

    from_host: bool = False
    """Whether a mirror that has no `url` is the registry that this machine itself uses."""
    pip: MirrorSettings = MirrorSettings()
    npm: NpmSettings = NpmSettings()
    go: GoSettings = GoSettings()
    apt: AptSettings = AptSettings()
    file_hosts: list[HostPattern] = Field(default_factory=list)
    """Where a mirror may keep its files, besides on itself and on public HTTPS hosts."""
    page_timeout_s: Amount = 30
    """How long a mirror may take to send the list of a package's files."""
    bake: BakeSettings = BakeSettings()

    @property
    def mirrors(self) -> dict[Registry, MirrorSettings]:
        """The settings of each registry that has a mirror."""
        every = zip(REGISTRIES, (self.pip, self.npm, self.go, self.apt), strict=True)
        return {registry: mirror for registry, mirror in every if mirror.url}

    @property
    def private_urls(self) -> list[SecretStr]:
        """Every URL but the public registries', since any part of one may be a token."""
        urls = [self.go.checksums_url, self.apt.security_url, *self.npm.scopes.values()]
        urls += (
            url for mirror in self.mirrors.values() for url in (*mirror.extra_urls, mirror.url)
        )
        return [u for u in urls if u and u.get_secret_value().rstrip("/") not in PUBLIC.values()]
