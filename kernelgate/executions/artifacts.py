"""An execution's artifacts: the images that it displayed, then the files that it changed."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from kernelgate.executions import responses
from kernelgate.executions.output import Output
from kernelgate.feedback.text import encoded_length
from kernelgate.schemas.executions import Outcome
from kernelgate.store import executions, holdings, packing, sizes
from kernelgate.store.contents import Piece
from kernelgate.store.manifests import Entry
from kernelgate.store.store import Store

_ARTIFACT_CHARS = 16_000
_CHARS_PER_LINK = 330


@dataclass
class Artifacts:
    """Where the bytes of an outcome's artifacts are, in the same order."""

    pieces: list[tuple[Piece, ...]] = field(default_factory=list)
    new_blobs: dict[str, int] = field(default_factory=dict)

    def keep(self, db: Connection, session_id: str, execution_id: str) -> None:
        if self.pieces:
            executions.change(db, execution_id, pieces=self.pieces)
            sizes.count(db, session_id, sizes.of_json(self.pieces) - sizes.of_json([]))
        holdings.keep_files(db, session_id, self.new_blobs)


async def collect(
    store: Store, output: Output, changed: Sequence[Entry], outcome: Outcome
) -> Artifacts:
    """Stores the images, and adds the artifacts and any warnings to `outcome`."""
    artifacts = Artifacts()
    found: list[tuple[str, tuple[Piece, ...]]] = []
    if output.has_images():
        images = await asyncio.to_thread(output.images)
        try:
            stored, artifacts.new_blobs = await asyncio.to_thread(
                packing.put_whole, store.blobs, list(images.values())
            )
        except OSError:
            outcome.warnings.append("Its images were not stored: the server's disk is full.")
        else:
            found += zip(images, stored, strict=True)
    for entry in changed:
        hidden = any(name.startswith((".", "__pycache__")) for name in entry.path.split("/"))
        if entry.type == "file" and entry.stored and not hidden:
            found.append((entry.path, entry.pieces))
    room = _ARTIFACT_CHARS
    for name, pieces in found:
        room -= encoded_length(name) + _CHARS_PER_LINK
        if room < 0:
            outcome.truncated = True
            listed = len(artifacts.pieces)
            outcome.warnings.append(f"Only {listed} of {len(found)} files are listed.")
            break
        outcome.artifacts.append(responses.artifact(name, sum(piece.size for piece in pieces)))
        artifacts.pieces.append(pieces)
    return artifacts
