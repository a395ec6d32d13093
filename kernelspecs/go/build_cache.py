"""Go's build cache in a session: the image's read-only one, and the session's own on top of it.

The `go` command starts this as its `GOCACHEPROG`, and the two exchange lines of JSON. It reads the
standard library where it lies in the image, so none of that enters the session's disk or its
checkpoints. Both folders have the layout of Go's own cache, so `go clean -cache` empties ours.
"""

import binascii
import json
import os
import sys
import time
from typing import Any

_IMAGE = "/opt/go-run/cache"
_OWN = os.environ.get("GOCACHE") or os.path.expanduser("~/.cache/go-build")


def _path(cache: str, name: str, kind: str) -> str:
    return f"{cache}/{name[:2]}/{name}-{kind}"


def _get(action: str) -> dict[str, Any]:
    for cache in (_IMAGE, _OWN):
        try:
            with open(_path(cache, action, "a"), "rb", buffering=0) as entry:
                _, _, output, size, made_ns = entry.read(256).decode().split()
            path = _path(cache, output, "d")
            if cache == _IMAGE or os.path.getsize(path) == int(size):
                made = time.gmtime(int(made_ns) // 10**9)
                return {
                    "OutputID": binascii.b2a_base64(bytes.fromhex(output), newline=False).decode(),
                    "Size": int(size),
                    "Time": time.strftime("%Y-%m-%dT%H:%M:%SZ", made),
                    "DiskPath": path,
                }
        except (OSError, ValueError):
            continue
    return {"Miss": True}


def _put(action: str, output: str, body: bytes) -> dict[str, Any]:
    path = _path(_OWN, output, "d")
    entry = f"v1 {action} {output} {len(body):20} {time.time_ns():20}\n"
    try:
        _write(path, body)
        _write(_path(_OWN, action, "a"), entry.encode())
    except OSError as error:
        return {"Err": str(error)}
    return {"DiskPath": path}


def _write(path: str, data: bytes) -> None:
    """Replaces the file in one step, since another `go` may be reading it."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(draft := f"{path}.{os.getpid()}", "wb") as file:
        file.write(data)
    os.replace(draft, path)


def _answer(**fields: Any) -> None:
    sys.stdout.write(json.dumps(fields) + "\n")
    sys.stdout.flush()


def main() -> None:
    _answer(ID=0, KnownCommands=["get", "put", "close"])
    values = (json.loads(line) for line in sys.stdin.buffer if line.strip())
    for request in values:
        if request["Command"] == "close":
            _answer(ID=request["ID"])
            return
        action = binascii.a2b_base64(request["ActionID"]).hex()
        if request["Command"] == "get":
            _answer(ID=request["ID"], **_get(action))
        else:
            body = binascii.a2b_base64(next(values)) if request.get("BodySize") else b""
            output = binascii.a2b_base64(request["OutputID"]).hex()
            _answer(ID=request["ID"], **_put(action, output, body))


if __name__ == "__main__":
    main()
