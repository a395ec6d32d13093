"""Measures the server's own memory before, during and after a burst of large sessions."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.servers import server

_SESSIONS, _AT_ONCE = 8, 4
_SETTLE_S = 7
_CELL = """
import os
x = os.urandom(60 << 20)
open('made', 'wb').write(x[: 15 << 20])
print('y' * 3_000_000)
"""


def main() -> None:
    with server() as ours, ThreadPoolExecutor(_AT_ONCE) as clients:

        def megabytes(field: str) -> int:
            return int(ours.status(field)[0]) >> 10

        def work(_: int) -> None:
            session = ours.client.session()
            ours.client.put(f"{session.path}/files/given", content=os.urandom(20 << 20))
            session.value(_CELL)
            session.do("hibernate")
            session.value("1")
            ours.client.get(f"{session.path}/files/made").raise_for_status()

        ours.client.session().value("1")
        before = megabytes("VmRSS")
        list(clients.map(work, range(_SESSIONS)))
        ours.client.purge_made()
        time.sleep(_SETTLE_S)
        print(f"before: {before} MB; peak: {megabytes('VmHWM')} MB; after: {megabytes('VmRSS')} MB")


if __name__ == "__main__":
    main()
