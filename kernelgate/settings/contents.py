"""Settings for what sandboxes hold beyond the image's own contents."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from kernelgate.schemas.limits import Amount, Strict
from kernelgate.settings.access import HostPattern

Registry = Literal["pip", "npm"]
REGISTRIES: tuple[Registry, ...] = ("pip", "npm")

_Requirement = Annotated[str, Field(pattern=r"^[A-Za-z0-9@][^\x00-\x1f]*$")]
_NamePattern = Annotated[str, Field(pattern=r"^[A-Za-z0-9@*][A-Za-z0-9@*/._-]*$")]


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


class MirrorSettings(Strict):
    """The mirror of one package registry, from which sessions may install."""

    url: Annotated[SecretStr, AfterValidator(_http_url)] | None = None
    allow: list[_NamePattern] | None = None
    """Patterns for the names of the packages that may be installed, or None for all."""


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

    pip: MirrorSettings = MirrorSettings()
    npm: MirrorSettings = MirrorSettings()
    file_hosts: list[HostPattern] = Field(default_factory=list)
    """Where a mirror may keep its files, besides on itself and on public HTTPS hosts."""
    page_timeout_s: Amount = 30
    """How long a mirror may take to send the list of a package's files."""
    bake: BakeSettings = BakeSettings()

    def mirror(self, registry: Registry) -> MirrorSettings:
        return self.pip if registry == "pip" else self.npm

    @property
    def mirrored(self) -> tuple[Registry, ...]:
        return tuple(registry for registry in REGISTRIES if self.mirror(registry).url)
