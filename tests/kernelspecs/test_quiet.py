"""A Python reply says `quiet` only if nothing is left that could run between cells."""

from tests.gateway.jupyter.wire import Channels
from tests.harness import eventually

SETUP = """
import _thread, asyncio, faulthandler, os, signal, socket, subprocess, threading
loop, lock = asyncio.get_running_loop(), threading.Semaphore(0)
left, right = socket.socketpair()
def again():
    global handle
    handle = loop.call_soon(again)
"""
STARTS_AND_ENDS = [
    ("threading.Thread(target=lock.acquire).start()", "lock.release()"),
    ("_thread.start_new_thread(lock.acquire, ())", "lock.release()"),
    (
        "faulthandler.dump_traceback_later(999, file=2)",
        "faulthandler.cancel_dump_traceback_later()",
    ),
    ("task = loop.create_task(asyncio.Event().wait())", "task.cancel()"),
    ("handle = loop.call_later(999, int)", "handle.cancel()"),
    ("again()", "handle.cancel()"),
    ("loop.add_reader(left, int)", "loop.remove_reader(left)"),
    ("signal.alarm(999)", "signal.alarm(0)"),
    (
        "signal.signal(signal.SIGPROF, print); signal.setitimer(signal.ITIMER_PROF, 999)",
        "signal.setitimer(signal.ITIMER_PROF, 0)",
    ),
    ("p = subprocess.Popen(['sleep', '999'])", "p.kill(); p.wait()"),
    ("pid = int(subprocess.getoutput('sleep 999 >/dev/null 2>&1 & echo $!'))", "os.kill(pid, 9)"),
]


def test_a_reply_is_quiet_only_while_nothing_can_run_by_itself(client, session):
    session.value(SETUP)
    session.do("hibernate")
    with Channels(client, session.id) as channels:

        def is_quiet(code, status="ok", **fields):
            reply = channels.run(code, **fields).reply
            assert reply["status"] == status, reply
            return reply.get("quiet", False)

        for code in ("1", "print(1)", "await asyncio.sleep(0.01)", "subprocess.run('true')"):
            assert is_quiet(code) is True, code
        assert is_quiet("1 / 0", "error")
        assert is_quiet("1", silent=True)
        for start, end in STARTS_AND_ENDS:
            assert not is_quiet(start), start
            assert not is_quiet("1", silent=True), start
            is_quiet(end)
            eventually(lambda: is_quiet("1", silent=True))
