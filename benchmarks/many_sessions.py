"""Opens many sessions at once, then checks that each wakes with its own state."""

import argparse
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.servers import server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--awake", type=int, default=32, help="the server's max_sandboxes")
    arguments = parser.parse_args()
    numbers = list(range(arguments.sessions))
    with server(max_sandboxes=arguments.awake) as ours, ThreadPoolExecutor(2) as clients:

        def open_one(number: int) -> None:
            code = f"mine = {number}; open('mine', 'w').write('{number}')"
            assert ours.client.execute(code, conversation_id=str(number))["status"] == "ok"

        def wake_one(number: int) -> tuple[bool, float]:
            began = time.perf_counter()
            ran = ours.client.execute(
                "mine + int(open('mine').read())", conversation_id=str(number)
            )
            right = (ran["result"], ran["kernel_state"]) == (str(2 * number), "kept")
            taken = time.perf_counter() - began
            ours.client.delete(f"/v1/sessions/{ran['session_id']}", params={"purge": True})
            return right, taken

        began = time.perf_counter()
        list(clients.map(open_one, numbers))
        stored = sum(path.stat().st_size for path in ours.data.glob("blobs/*/*")) / 2**20
        print(
            f"opened {len(numbers)} in {time.perf_counter() - began:.0f} s; {stored:.0f} MB stored"
        )
        print(f"sandboxes running: {len(ours.sandboxes())}", flush=True)
        random.Random(0).shuffle(numbers)
        rights, times = zip(*clients.map(wake_one, numbers), strict=True)
        print(f"right when woken: {sum(rights)} of {len(numbers)}")
        print(f"median wake, two at a time: {statistics.median(times):.2f} s")
        print(f"the server's peak memory: {int(ours.status('VmHWM')[0]) >> 10} MB")


if __name__ == "__main__":
    main()
