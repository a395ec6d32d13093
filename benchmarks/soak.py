"""Mixed work with kills and a full data disk. Fails if anything grows, is wrong or is left over."""

import argparse
import collections
import contextlib
import os
import random
import signal
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from tests.gateway.jupyter.wire import Channels
from tests.harness import KERNELGATE, Client, Server, eventually, receive_until
from tests.runs import calls

# The server gets a small disk in a mount namespace of its own.
_SMALL_DISK = 'mkdir data && mount -t tmpfs -o size=1500m,mode=700 small data && exec "$@"'
_CELLS = (
    "print('x' * 3_000_000)",
    "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()",
    "open('made', 'wb').write(bytes(1 << 20))",
    "1 / 0",
    "import os; os._exit(1)",
    "while True: pass",
    "hog = b'x' * (2 << 30)",
)
_FAULT_EVERY_S = 15


def conversation(client: Client, dice: random.Random) -> None:
    session, mine = client.session(), str(dice.random())
    version = session.run(f"mine = {mine}", checkpoint=True)["version"]
    with session.stream(max_queue=None) as stream:
        for code in dice.sample(_CELLS, 3):
            session.run(code, timeout_s=2)
            receive_until(stream, "execution_done")
    session.do("hibernate")
    session.do("rollback", version=version)
    result = session.fork().run("mine")["result"]
    if result not in (mine, None):
        raise RuntimeError(f"a session has another's state: {result}")
    assert result


def notebook(client: Client, dice: random.Random) -> None:
    session, data = client.session(language="javascript"), dice.randbytes(2 << 20)
    client.put(f"{session.path}/files/data", content=data).raise_for_status()
    with Channels(client, session.id) as channels:
        assert channels.run("require('fs').statSync('data').size").value == str(len(data))
    if client.get(f"{session.path}/files/data").raise_for_status().content != data:
        raise RuntimeError("a file came back changed")


def programs(client: Client, dice: random.Random) -> None:
    for number in dice.sample(range(1000), 5):
        assert calls.output(client, f"print({number})") == f"{number}\n"


class Soak:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.data = server.data = Path(f"/proc/{server.process.pid}/root{server.data}")
        self.counts = collections.Counter[str]()
        self.samples: list[tuple[int, int]] = []
        self.stopping = threading.Event()

    def work(self, seed: int) -> None:
        """A refusal or a lost cell is expected under these faults. A 500 or a hang is not."""
        dice = random.Random(seed)
        with Client(self.server.url, self.server.client.token) as client:
            client.event_hooks["response"] = [self._count_failure]
            while not self.stopping.is_set():
                job: Callable[[Client, random.Random], None]
                job = dice.choice((conversation, notebook, programs))
                try:
                    job(client, dice)
                    self.counts[job.__name__] += 1
                except (AssertionError, httpx.HTTPStatusError):
                    self.counts["cut short"] += 1
                    time.sleep(0.5)
                client.purge_made()

    def _count_failure(self, reply: httpx.Response) -> None:
        self.counts["500"] += reply.status_code == 500

    def kill_a_sandbox(self, dice: random.Random) -> None:
        with contextlib.suppress(OSError, IndexError):
            sandbox = dice.choice(sorted(self.server.sandboxes()))
            for pid in (sandbox / "cgroup.procs").read_text().split():
                os.kill(int(pid), signal.SIGKILL)
        self.counts["kills"] += 1

    def fill_the_disk(self) -> None:
        with contextlib.suppress(OSError), open(self.data / "filler", "wb", buffering=0) as filler:
            for _ in range(1500):
                filler.write(bytes(1 << 20))
        time.sleep(_FAULT_EVERY_S)
        (self.data / "filler").unlink()
        self.counts["full disks"] += 1

    def harass(self, seconds: float) -> None:
        dice, deadline = random.Random(0), time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(_FAULT_EVERY_S)
            self.samples.append(self.held())
            if len(self.samples) % 10 == 4:
                self.fill_the_disk()
            else:
                self.kill_a_sandbox(dice)

    def held(self) -> tuple[int, int]:
        """The server's memory in MB, and its descriptors."""
        descriptors = len(os.listdir(f"/proc/{self.server.process.pid}/fd"))
        return int(self.server.status("VmRSS")[0]) >> 10, descriptors

    def left_over(self) -> dict[str, int]:
        return {
            "sandboxes": len(self.server.sandboxes()),
            "directories": len([*self.data.glob("run/*")]),
            "blobs": len([*self.data.glob("blobs/*/*")]),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    seconds = 60 * parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        command = ("unshare", "--mount", "sh", "-c", _SMALL_DISK, "sh", *KERNELGATE)
        # A busy key's template must have expired by the time that leftovers are counted.
        server = Server(directory, command, log_level="warning", runs__templates__lifetime_s=15)
        stack.callback(server.stop)
        soak = Soak(server.start())
        for job in (conversation, notebook, programs):
            job(server.client, random.Random(0))
        server.client.purge_made()
        time.sleep(5)
        before, held_before = soak.left_over(), soak.held()
        with ThreadPoolExecutor() as clients:
            workers = [clients.submit(soak.work, seed) for seed in (1, 2)]
            try:
                soak.harass(seconds)
            finally:
                soak.stopping.set()
        for worker in workers:
            worker.result()
        # What could not be purged while the disk was full.
        server.client.made += [
            s["id"] for s in server.client.get("/v1/sessions").json()["sessions"]
        ]
        server.client.purge_made()
        with contextlib.suppress(AssertionError):
            eventually(lambda: soak.left_over() == before)

        quarter = len(soak.samples) // 4
        quarters = [soak.samples[n * quarter : (n + 1) * quarter] for n in range(4)]
        memory = [statistics.median(mb for mb, _ in samples) for samples in quarters]
        print(f"done: {dict(soak.counts)}")
        print(f"median memory in each quarter: {memory} MB")
        print(f"descriptors at rest: {held_before[1]} before, {soak.held()[1]} after")
        print(f"at rest: {before} before, {soak.left_over()} after")
        assert "Traceback" not in server.log, server.log
        assert soak.left_over() == before and not soak.counts["500"]
        # Each database thread opens its connection when it is first needed.
        assert memory[3] < 1.1 * memory[1] and soak.held()[1] <= held_before[1] + 10
        assert server.stop() == 0


if __name__ == "__main__":
    main()
