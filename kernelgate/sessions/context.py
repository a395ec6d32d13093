"""What all local sessions share."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.kernel_pool import KernelPool
from kernelgate.kernels.languages import Languages
from kernelgate.sandbox.jail import Jail
from kernelgate.sessions.checkpoints.policy import CheckpointPolicy
from kernelgate.sessions.checkpoints.store import CheckpointStore
from kernelgate.settings import Settings
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks


@dataclass(frozen=True)
class Context:
    """The parts of the server that every session in this process uses."""

    settings: Settings
    store: Store
    jail: Jail
    languages: Languages
    capacity: Capacity
    pool: KernelPool
    checkpoints: CheckpointStore
    policy: CheckpointPolicy
    tasks: Tasks
    on_events: Callable[[str], None]
    """This is called with the id of a session that has new events in the store."""
    sandboxes: Counter[str] = field(default_factory=Counter)
    """How many kernels the sessions and tries of each key have."""
