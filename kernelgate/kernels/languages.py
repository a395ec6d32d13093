"""Reads `kernelspecs/`. A language is a folder there, and a new one needs no code elsewhere."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jupyter_client.kernelspec import KernelSpec
from pydantic import Field, ValidationError
from traitlets import TraitError

from kernelgate.errors import ConfigurationError, InvalidField
from kernelgate.sandbox.staging import GUEST_ROOT
from kernelgate.schemas.limits import Limits, Strict
from kernelgate.settings import Settings, describe, read_toml

DEFAULT = "python"


class KernelTraits(Strict):
    """The `[kernel]` table of `language.toml`. kernelspecs/README.md documents each key."""

    overhead_mb: int = Field(200, ge=0)
    overhead_processes: int = Field(16, ge=0)
    interruptible: bool = True
    warm_at_start: bool = True
    """If false, the language is prepared at its first use, unless `pool.languages` names it."""
    doctor_cell: str = "6 * 7"
    """Any cell that ends `ok`, with which `doctor` tries the kernel."""
    warm_up: str | None = None
    """A file in the folder, run silently before a template is saved. It must define no name."""
    libraries: str | None = None
    """Part of the path of installed libraries. A session with any such file of its own restarts
    without `warm_up`, which would load the image's versions of them.
    """
    rehearsal: str | None = None
    """Code that a pooled clone runs silently, to map the pages that its first cell will need."""
    rehearsal_cell: str | None = None
    """An ordinary cell that runs just before `rehearsal`, which must remove every trace of it."""
    refresh: bool = False
    """Whether sessions may be clones of a template. It implies `reseed`."""
    reseed: bool = False
    """Whether the kernel answers `kernelgate_refresh_request`, which reseeds its generators."""
    notice_restores: bool = False
    """Whether the kernel is sent `kernelgate_restored_request` when a saved sandbox resumes."""
    shows_all_values: bool = False
    """Whether every final expression gives a result. In Python, one that is None does not."""
    environment: bool = False
    """Whether the kernel answers `kernelgate_environment_request`, which sets its variables."""
    install: str | None = None
    """The cell that installs `{packages}` (shell words) or `{packages_json}` into a session."""
    command_cell: str | None = None
    """The cell that runs `{script}` in bash, which stands for a command in an exported notebook."""


class LanguageFile(Strict):
    """The contents of `language.toml`."""

    aliases: list[str] = Field(default_factory=list)
    extension: str
    kernel_name: str | None = None
    """What Jupyter clients call its kernel, if not the folder's name."""
    kernel: KernelTraits = KernelTraits()


@dataclass(frozen=True)
class Language:
    """One folder of `kernelspecs/`. Without a `kernelspec`, the language serves only runs."""

    name: str
    folder: Path
    traits: LanguageFile
    kernelspec: KernelSpec | None

    @property
    def kernel_name(self) -> str:
        return self.traits.kernel_name or self.name

    @property
    def guest_folder(self) -> str:
        """The path at which sandboxes see the language's folder."""
        return f"{GUEST_ROOT}/kernelspecs/{self.name}"

    def expand(self, text: str, limits: Limits) -> str:
        """Fills in `{resource_dir}`, and `{cpus}`, since the guest sees all of the host's CPUs."""
        text = text.replace("{cpus}", str(math.ceil(limits.cpus)))
        return text.replace("{resource_dir}", self.guest_folder)


class Languages:
    """All languages of this server, read once."""

    def __init__(self, settings: Settings) -> None:
        self._all = [_load(folder) for folder in settings.kernelspec_folders()]

    def __iter__(self) -> Iterator[Language]:
        return iter(self._all)

    def with_kernel(self, name: str | None) -> Language:
        """Returns the language of that name or alias among those that sessions can use."""
        return self.find(name, [language for language in self if language.kernelspec])

    @staticmethod
    def find(name: str | None, among: list[Language]) -> Language:
        """Returns the language of that name or alias, or the default one for None."""
        wanted = (name or DEFAULT).strip().lower()
        # An operator's name for a language beats a built-in alias.
        for language in sorted(among, key=lambda language: language.name != wanted):
            if wanted in (language.name, language.kernel_name, *language.traits.aliases):
                return language
        known = ", ".join(language.name for language in among)
        raise InvalidField("language", f"{name!r} is not one of {known}")


def _load(folder: Path) -> Language:
    try:
        traits = LanguageFile.model_validate(read_toml(folder / "language.toml"))
    except ValidationError as error:
        raise ConfigurationError(f"{folder / 'language.toml'}: {describe(error)}") from error
    if not (folder / "kernel.json").exists():
        return Language(folder.name, folder, traits, None)
    try:
        return Language(folder.name, folder, traits, KernelSpec.from_resource_dir(str(folder)))
    except (OSError, ValueError, TypeError, TraitError) as error:
        raise ConfigurationError(f"{folder / 'kernel.json'}: {error}") from error
