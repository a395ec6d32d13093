"""Reads each language's `run.toml`: how a whole program in it is compiled and run."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated

from pydantic import Field, ValidationError

from kernelgate.errors import ConfigurationError, InvalidField
from kernelgate.guest.spawning import BUILD_DIR
from kernelgate.kernels.languages import Language, Languages
from kernelgate.runs.files import RunFile
from kernelgate.schemas.limits import Limits, Strict
from kernelgate.schemas.runs import RunLimits
from kernelgate.settings import describe, read_toml

Argv = Annotated[list[str], Field(min_length=1)]


class CompilerTraits(Strict):
    """The `[compiler]` table of `run.toml`."""

    commands: list[Argv] = Field(default_factory=list)
    """The commands that compile the program. They run in order, until one fails."""
    env: dict[str, str] = Field(default_factory=dict)
    sources: re.Pattern[str] | None = None
    """A pattern for the run's other files that the word `{sources}` stands for."""
    included: re.Pattern[str] | None = None
    """A pattern whose group is the path of an included file, which is not compiled by itself."""


class ProgramTraits(Strict):
    """The `[program]` table of `run.toml`."""

    command: Argv
    env: dict[str, str] = Field(default_factory=dict)
    overhead_mb: int = Field(16, ge=0)
    overhead_processes: int = Field(0, ge=0)
    overhead_stack_mb: int = Field(0, ge=0)
    most_stack_mb: int = Field(2**31, ge=1)
    """The most that the runtime can be told through `{stack_kb}`."""
    out_of_memory: str | None = Field(None, min_length=1)
    """What the runtime writes to stderr when it gives up for lack of memory."""
    prestarted: bool = False
    """Whether the command is a Python that hands over to `guest.supervisor` when it is told to."""


class RunTraits(Strict):
    """The contents of `run.toml`."""

    source: str = Field(pattern=r"^\w[\w.+-]*$")
    other_extensions: list[str] = Field(default_factory=list)
    compiler: CompilerTraits = CompilerTraits()
    program: ProgramTraits


@dataclass(frozen=True)
class Toolchain:
    """Builds the commands and environments that compile and run one language's programs."""

    language: Language
    traits: RunTraits

    def expand(self, text: str, limits: Limits) -> str:
        """Fills in the placeholders of `run.toml`, such as `{source}` and `{memory_mb}`."""
        stack_mb = RunLimits.model_validate(limits).stack_mb or limits.memory_mb
        names = {
            "source": self.traits.source,
            "build_dir": BUILD_DIR,
            "memory_mb": limits.memory_mb,
            "stack_kb": min(stack_mb, self.traits.program.most_stack_mb) << 10,
        }
        for name, value in names.items():
            text = text.replace(f"{{{name}}}", str(value))
        return self.language.expand(text, limits)

    def compiler_command(
        self, command: Sequence[str], limits: Limits, files: Sequence[RunFile]
    ) -> list[str]:
        words = []
        for word in command:
            words += self._sources(files) if word == "{sources}" else [self.expand(word, limits)]
        return words

    def _sources(self, files: Sequence[RunFile]) -> list[str]:
        """Returns the paths to compile: the source, and matching files that no file includes."""
        source, compiler = self.traits.source, self.traits.compiler
        paths = {f.path for f in files if compiler.sources and compiler.sources.fullmatch(f.path)}
        paths.discard(source)
        if paths and compiler.included:
            for file in files:
                folder = posixpath.dirname(file.path)
                for name in set(compiler.included.findall(file.data.decode(errors="replace"))):
                    paths -= {name, posixpath.normpath(posixpath.join(folder, name))}
        # A compiler would take some names for options.
        return [source, *(path if path[0].isalnum() else f"./{path}" for path in sorted(paths))]

    def command(self, limits: Limits) -> list[str]:
        return [self.expand(word, limits) for word in self.traits.program.command]

    def env(self, limits: Limits) -> dict[str, str]:
        return {name: self.expand(value, limits) for name, value in self.traits.program.env.items()}


class Toolchains:
    """The toolchains of all languages that have a `run.toml`."""

    def __init__(self, languages: Languages) -> None:
        runnable = [language for language in languages if (language.folder / "run.toml").exists()]
        self.languages = runnable
        self._by_name = {language.name: _load(language) for language in runnable}

    def named(self, name: str | None) -> Toolchain:
        """Returns the toolchain of the language with that name or alias."""
        return self._by_name[Languages.find(name, self.languages).name]

    def prestarted(self) -> Toolchain | None:
        """Returns the toolchain whose interpreter a shared sandbox keeps ready."""
        return next((t for t in self._by_name.values() if t.traits.program.prestarted), None)

    def for_file(self, path: PurePath) -> Toolchain:
        for toolchain in self._by_name.values():
            extensions = (toolchain.language.traits.extension, *toolchain.traits.other_extensions)
            if path.suffix.lower() in extensions:
                return toolchain
        known = ", ".join(self._by_name)
        raise InvalidField(
            str(path), f"its extension names no language. Pass --language with one of {known}"
        )


def _load(language: Language) -> Toolchain:
    path = language.folder / "run.toml"
    try:
        return Toolchain(language, RunTraits.model_validate(read_toml(path)))
    except ValidationError as error:
        raise ConfigurationError(f"{path}: {describe(error)}") from error
