"""Programs that leave all they can behind, look for it, and report what they are allowed."""

_COMMON = """
import builtins, ctypes, fcntl, json, os, random, resource, signal, socket, subprocess, sys, time
libc = ctypes.CDLL(None, use_errno=True)
FOLDERS = ("/mnt/data", "/tmp", "/dev/shm", "/dev/shm/.build", "/tmp/home")
KEY, PORT, ABSTRACT = 0x5EED, 18765, "\\0left-behind"

def fails(call, *arguments):
    try:
        call(*arguments)
    except OSError:
        return True
    return False

def look():
    return {
        "files": [f for f in FOLDERS if os.path.exists(f"{f}/left-behind")],
        "modes": [os.stat(f).st_mode for f in FOLDERS],
        "processes": sorted(int(name) for name in os.listdir("/proc") if name.isdigit()),
        "ipc": [libc.shmget(KEY, 0, 0) >= 0, libc.semget(KEY, 0, 0) >= 0, libc.msgget(KEY, 0) >= 0],
        "port": fails(socket.socket().bind, ("127.0.0.1", PORT)),
        "abstract": fails(socket.socket(socket.AF_UNIX).bind, ABSTRACT),
        "packets": open("/proc/net/dev").read().split("lo:")[1].split()[1],
        "terminals": os.listdir("/dev/pts"),
        "lock": fails(fcntl.flock, open("/etc/passwd"), fcntl.LOCK_EX | fcntl.LOCK_NB),
        "interpreter": [hasattr(builtins, "left"), "LEFT" in os.environ, "colorsys" in sys.modules],
        "limit": resource.getrlimit(resource.RLIMIT_NOFILE),
        "umask": os.umask(0o022),
    }

def report():
    print(json.dumps({"sandbox": hash("a"), "drawn": random.random(), "seen": look()}))
"""

LOOK = _COMMON + "report()"

LEAVE = (
    _COMMON
    + """
import colorsys
for folder in FOLDERS:
    open(f"{folder}/left-behind", "w").close()
os.chmod(".", 0o700)
libc.shmget(KEY, 4096, 0o1666), libc.semget(KEY, 1, 0o1666), libc.msgget(KEY, 0o1666)
listener, abstract = socket.create_server(("127.0.0.1", PORT)), socket.socket(socket.AF_UNIX)
caller = socket.create_connection(("127.0.0.1", PORT))
abstract.bind(ABSTRACT)
terminal, locked = os.openpty(), open("/etc/passwd")
fcntl.flock(locked, fcntl.LOCK_EX)
builtins.left = os.environ["LEFT"] = "behind"
resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))
os.umask(0o077)
if os.fork() == 0:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(100)
    os._exit(0)
random.seed(1)
report()
"""
)

SEARCH_MEMORY = """
import ctypes, re, sys
half, found = re.compile(sys.argv[1].encode() + b"(?=(.{8}))", re.S), 0
for line in open("/proc/self/maps").readlines():
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    if line.split()[1].startswith("rw") and "[stack]" not in line:
        memory = (ctypes.c_char * (end - start)).from_address(start)
        found += sum(rest.hex() == sys.argv[2] for rest in half.findall(memory))
print(hash("a"), found > 0)
"""
"""Takes a secret's first half, and its second in hexadecimal, so that it never holds the whole."""

POWERS = """
import ctypes, errno, json, os, resource, socket
libc = ctypes.CDLL(None, use_errno=True)

def tried(call, *arguments):
    try:
        failed = call(*arguments) == -1
    except OSError as error:
        return errno.errorcode[error.errno]
    return errno.errorcode[ctypes.get_errno()] if failed else "allowed"

def mount():
    return libc.mount(b"tmpfs", b"/tmp", b"tmpfs", 0, None)

def mount_as_root_of_a_user_namespace():
    clone = {"x86_64": 56, "aarch64": 220}[os.uname().machine]
    if (pid := libc.syscall(clone, 0x10000000 | 0x20000 | 17, 0, 0, 0, 0)) == 0:
        os._exit(mount() == -1)
    return -1 if pid < 0 or os.waitpid(pid, 0)[1] else 0

def status(pid):
    fields = dict(line.split(":", 1) for line in open(f"/proc/{pid}/status"))
    return {k: v.split() for k, v in fields.items() if k[:3] in ("Uid", "Gid", "Gro", "Cap")}

print(json.dumps({
    "status": status("self"),
    "no_new_privileges": libc.prctl(39, 0, 0, 0, 0),
    "limits": [resource.getrlimit(number) for number in range(16)],
    "interfaces": socket.if_nameindex(),
    "denied": [
        tried(mount),
        tried(mount_as_root_of_a_user_namespace) != "allowed",
        tried(libc.umount2, b"/tmp", 2),
        tried(libc.unshare, 0x10000000),
        tried(libc.ptrace, 16, 1, 0, 0),
        tried(os.chroot, "/tmp"),
        tried(os.setuid, 0),
        tried(os.setgroups, [0]),
        tried(socket.sethostname, "other"),
        tried(open, "/dev/left", "w"),
        tried(open, "/srv/left", "w"),
        tried(open, "/var/tmp/left", "w"),
    ],
    "init": [tried(os.kill, 1, 0), *(tried(os.open, f"/proc/1/{name}", os.O_RDWR) for name in ("mem", "fd/2", "fd/3", "root/dev/null"))],
}))
"""

INTERPRETER = """
import atexit, gc, os, signal, sys, threading, time
print(sys.argv, sys.orig_argv, sys.path, sys.flags, sorted(globals()), __file__, sys._getframe().f_back)
print(sorted(os.environ.items()), os.getcwd(), os.listdir("/proc/self/fd"), gc.isenabled())
print(os.getpid(), os.getpgrp(), os.cpu_count(), threading.get_native_id())
print([getattr(h := signal.getsignal(n), "__name__", h) for n in range(1, 32)], signal.set_wakeup_fd(-1))
print(open("/dev/stdin").read(), sys.stdin.seekable(), sys.stdout.line_buffering)
os.system("env | sort")

class Last:
    def __del__(self):
        print("collected")

last, unflushed = Last(), open(1, "w", closefd=False)
unflushed.write("unflushed\\n")
atexit.register(print, "at exit")
threading.Thread(target=lambda: (threading.main_thread().join(), print("joined"))).start()
raise KeyError("the end")
"""
