"""Settings for one-shot runs."""

import os

from pydantic import Field

from kernelgate.schemas.limits import Amount, Count, Limits, Strict
from kernelgate.settings.ranges import Range


class CompileSettings(Strict):
    """The limits of a compiler, which replace the run's own while it compiles."""

    timeout_s: Amount = 30
    memory_mb: Count = 1024
    cpus: Amount = 2
    processes: Count = 64


class RunPolicy(Strict):
    """A jail profile's `runs.toml`."""

    shared: bool = False
    shared_cases: bool = True
    """Whether one run's cases may follow each other in one sandbox, each in new namespaces."""


class SharedSettings(Strict):
    """Bounds the sandboxes that a profile with `shared = true` keeps between runs."""

    max_runs: Count = 200
    idle_s: Amount = 60
    max_idle: Count = 16


class TemplateSettings(Strict):
    """Bounds the templates, each with a started interpreter, that busy keys get."""

    after_runs: Count = 10
    """How many runs within a minute earn a key its template."""
    max_keys: int = Field(4, ge=0)
    lifetime_s: Amount = 300


class RunSettings(Strict):
    """The `[runs]` table."""

    limits: Range[Limits] = Range[Limits](
        floor=Limits(timeout_s=0.1, memory_mb=16, cpus=0.1, processes=1, disk_mb=1),
        default=Limits(timeout_s=5, memory_mb=256, cpus=1, processes=30, disk_mb=64),
        ceiling=Limits(timeout_s=300, memory_mb=4096, cpus=4, processes=256, disk_mb=1024),
    )
    compile: CompileSettings = CompileSettings()
    shared: SharedSettings = SharedSettings()
    templates: TemplateSettings = TemplateSettings()
    concurrency: Count = max(4, 2 * (os.cpu_count() or 1))
    unfinished_per_key: Count = 256
    unfinished_mb_per_key: int = Field(256, ge=64)
    """How much input a key's unfinished runs may hold together."""
    cases_s: Amount = 600
    """A run's cases that have not begun after this long are not run."""
    stream_kb: int = Field(1024, ge=64, le=16384)
    retention_s: Amount = 86400
