"""The function that performs each operation.

A module here has up to two tables. The functions in `anywhere` need only the store and other
operations, so a cluster's gateway runs them. Those in `on_worker` need sandboxes.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from kernelgate.schemas.operations import Operation
from kernelgate.schemas.sessions import Caller

R = TypeVar("R")

Handler = Callable[[Any, Caller, Any], Awaitable[R]]
"""Takes the service, the caller and the operation."""


class Handlers(dict[type[Operation[Any]], Handler[Any]]):
    """A table of handlers by the type of their operation."""

    def of(self, kind: type[Operation[R]]) -> Callable[[Handler[R]], Handler[R]]:
        """Returns a decorator that registers the handler of that operation."""
        return lambda handler: self.setdefault(kind, handler)
