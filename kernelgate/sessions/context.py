"""What all local sessions share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.languages import Languages
from kernelgate.kernels.supply import Supply
from kernelgate.sandbox.jail import Jail
from kernelgate.sessions.crowd import Crowd
from kernelgate.sessions.vault import Vault
from kernelgate.settings import Settings
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks


@dataclass(frozen=True)
class Context:
    settings: Settings
    store: Store
    jail: Jail
    languages: Languages
    capacity: Capacity
    supply: Supply
    vault: Vault
    tasks: Tasks
    on_news: Callable[[str], None]
    """Told the id of a session that has new events in the store."""
    crowd: Crowd = field(default_factory=Crowd)
