"""Random changes to a directory, and all that there is to see of one. It also runs in a sandbox."""

import contextlib
import hashlib
import os
import random
import shutil
import stat

NAMES = [b"a", b"b", b"c", b"\xd6\xd0\xce\xc4", b"\\xff", b"new\nline", b"n" * 255]
ACTIONS = "write write sparse folder folder fifo symlink append append link link chmod chmod time rename remove"
FILE_MODES = [0, 0o200, 0o444, 0o600, 0o755, 0o2644]
FOLDER_MODES = [0, 0o300, 0o555, 0o700, 0o1777]


def inode(status):
    """An overlay gives a layer's file another number, and device, when it is first changed."""
    return status.st_dev, status.st_ino


@contextlib.contextmanager
def unlocked(root):
    """Opens every entry to its owner, and gives each one's status from before, by path.

    An entry that is still there afterwards gets back the mode that the second dictionary, which
    is by inode, has for it.
    """
    statuses, modes = {}, {}

    def walk(folder):
        for name in sorted(os.listdir(os.path.join(root, folder))):
            path = os.path.join(folder, name)
            yield path, (status := os.lstat(os.path.join(root, path)))
            if stat.S_ISDIR(status.st_mode):
                yield from walk(path)

    # Holding each inode open keeps its number from going to a new file.
    with contextlib.ExitStack() as held:
        for path, status in walk(b""):
            statuses[path] = first = next(
                (s for s in statuses.values() if inode(s) == inode(status)), status
            )
            held.callback(os.close, os.open(os.path.join(root, path), os.O_PATH | os.O_NOFOLLOW))
            needed = 0o700 if stat.S_ISDIR(first.st_mode) else 0o600
            if not stat.S_ISLNK(first.st_mode) and first.st_mode & needed != needed:
                os.chmod(full := os.path.join(root, path), stat.S_IMODE(first.st_mode) | needed)
                modes[inode(os.lstat(full))] = stat.S_IMODE(first.st_mode)
        yield statuses, modes
        for path, status in reversed(list(walk(b""))):
            if inode(status) in modes:
                os.chmod(os.path.join(root, path), modes[inode(status)])


def look(root):
    """Gives each entry's kind, mode, contents and other names, and apart from those its time."""
    seen, times = {}, {}
    with unlocked(root) as (statuses, _):
        for path, status in statuses.items():
            full, content = os.path.join(root, path), None
            if stat.S_ISREG(status.st_mode):
                with open(full, "rb") as file:
                    content = status.st_size, hashlib.file_digest(file, "md5").hexdigest()
            elif stat.S_ISLNK(status.st_mode):
                content = os.readlink(full)
            names = [other for other, s in statuses.items() if inode(s) == inode(status)]
            seen[path] = stat.filemode(status.st_mode), content, names
            times[path] = status.st_mtime_ns
    return seen, times


def change(root, seed, count):
    chance = random.Random(seed)
    for _ in range(count):
        with unlocked(root) as (statuses, modes):
            _change_once(root, chance, statuses, modes)


def _change_once(root, chance, statuses, modes):
    def pick(*kinds):
        return chance.choice([p for p, s in statuses.items() if stat.S_IFMT(s.st_mode) in kinds])

    folders = [b"", *(path for path, status in statuses.items() if stat.S_ISDIR(status.st_mode))]
    new = os.path.join(chance.choice(folders), chance.choice(NAMES))
    action = chance.choice(ACTIONS.split())
    with contextlib.chdir(root), contextlib.suppress(IndexError):
        if action in ("write", "sparse", "folder", "fifo", "symlink", "link", "rename"):
            source = None
            if action in ("link", "rename"):
                source = pick(stat.S_IFREG, stat.S_IFIFO, stat.S_IFDIR * (action == "rename"))
            if source and (source + b"/").startswith(new + b"/"):
                return
            if source and new.startswith(source + b"/"):
                return
            if new in folders:
                return
            if new in statuses:
                _remove(new)
            _make(action, new, source, chance)
        elif action == "append":
            path = pick(stat.S_IFREG)
            with open(path, "ab") as file:
                file.write(chance.randbytes(chance.choice([1, 70_000])))
            modes.setdefault(inode(os.lstat(path)), stat.S_IMODE(statuses[path].st_mode))
        elif action == "chmod":
            os.chmod(path := pick(stat.S_IFREG, stat.S_IFDIR, stat.S_IFIFO), 0o700)
            is_folder = stat.S_ISDIR(statuses[path].st_mode)
            modes[inode(os.lstat(path))] = chance.choice(FOLDER_MODES if is_folder else FILE_MODES)
        elif action == "time":
            moment = chance.randrange(2 * 10**18)
            os.utime(chance.choice([*statuses]), ns=(moment, moment), follow_symlinks=False)
        else:
            _remove(chance.choice([*statuses]))


def _make(action, path, source, chance):
    if action == "folder":
        os.mkdir(path)
    elif action == "fifo":
        os.mkfifo(path)
    elif action == "symlink":
        os.symlink(chance.choice([*NAMES, b"..", b"/nowhere", b"x/" * 1000]), path)
    elif action == "link":
        os.link(source, path)
    elif action == "rename":
        os.rename(source, path)
    else:
        with open(path, "wb") as file:
            file.seek(chance.choice([0, 1 << 20]) if action == "sparse" else 0)
            file.write(chance.randbytes(chance.choice([0, 10, 200_000])))
            if action == "sparse":
                file.truncate(chance.randrange(2 << 20, 3 << 20))


def _remove(path):
    if stat.S_ISDIR(os.lstat(path).st_mode):
        shutil.rmtree(path)
    else:
        os.unlink(path)
