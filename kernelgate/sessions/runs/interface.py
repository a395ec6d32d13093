"""What the front doors call."""

from typing import Protocol


class Runs(Protocol):
    pass
