"""Compiles a Java program, whatever its classes are called, and writes down how to start it.

Its arguments are the build directory, the compiler's memory in MB, the source and any others.
"""

import os
import re
import sys

_NOT_CODE = re.compile(
    r'//[^\n]*|/\*.*?\*/|"""(?:\\.|[^\\])*?"""|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])*\'', re.S
)
_NAME = r"[\w$]+"
_TYPE_OR_MAIN_OR_BRACE = re.compile(
    rf"(?<![\w$.])(?:class|interface|enum|record)\s+({_NAME})|(\bvoid\s+main\s*\()|[{{}}]"
)
_JVM_FLAGS = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xss64m")


class Source:
    """One Java file: its package prefix, its public class and its classes with a `main` method."""

    def __init__(self, path: str) -> None:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            self.text = file.read()
        code = _NOT_CODE.sub(" ", self.text)
        package = re.search(r"\bpackage\s+([\w$.\s]+);", code)
        self.prefix = "".join(package[1].split()) + "." if package else ""
        self.public: str | None = None
        self.mains: list[str] = []
        """The classes that declare `main`. An empty name is Java's unnamed class."""
        self._read_types(code)

    def _read_types(self, code: str) -> None:
        enclosing: list[str | None] = []
        declared, boundary = None, 0
        for found in _TYPE_OR_MAIN_OR_BRACE.finditer(code):
            if found[1]:
                declared = found[1]
                if not enclosing and re.search(r"\bpublic\b", code[boundary : found.start()]):
                    self.public = self.public or declared
            elif found[2] and all(enclosing):
                self.mains.append("$".join(filter(None, enclosing)))
            elif found[0] == "{":
                enclosing.append(declared)
                declared = None
            elif found[0] == "}" and enclosing:
                enclosing.pop()
                # Braces within an annotation's parentheses do not end a declaration.
                if not code[found.end() : found.end() + 80].lstrip().startswith((")", ",")):
                    boundary = found.end()


def main() -> None:
    build, memory_mb, first, *others = sys.argv[1:]
    source = Source(first)
    unnamed = "" in source.mains
    name = "Main" if unnamed else source.public or "Main"
    # javac wants a public class in a file of its name, and takes no byte order mark.
    os.mkdir(f"{build}/source")
    renamed = f"{build}/source/{name}.java"
    with open(renamed, "w", encoding="utf-8") as file:
        file.write(source.text)
    mains = [name] if unnamed else sorted(source.mains, key=lambda main: main != name)
    classes = [source.prefix + main for main in mains]
    classes += [each.prefix + main for each in map(Source, others) for main in each.mains]
    jars = [entry for entry in sorted(os.listdir()) if re.fullmatch(r"[\w.+-]+\.jar", entry)]
    path = ":".join([f"{build}/classes", ".", *jars])
    preview = ["--enable-preview"] if unnamed else []
    command = [
        "javac",
        *(f"-J{flag}" for flag in (*_JVM_FLAGS, f"-Xmx{int(memory_mb) * 3 // 4}m")),
        *("-encoding", "UTF-8", "-proc:none", "-Xmaxerrs", "20", "-XDstringConcat=inline"),
        *([*preview, "-source", "21"] if preview else []),
        *("-cp", path, "-d", f"{build}/classes", renamed, *others),
    ]
    if _run(command, hidden=f"{build}/source/"):
        sys.exit(1)
    if not classes:
        sys.exit("error: no class has a method `public static void main(String[] args)`")
    with open(f"{build}/launch", "w", encoding="utf-8") as file:
        print(*preview, "-cp", path, classes[0], file=file)


def _run(command: list[str], hidden: str) -> int:
    """Runs the compiler and passes on its output, with the folder `hidden` removed from paths.

    It does without `subprocess`, which is slow to import.
    """
    ours, theirs = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, theirs, descriptor) for descriptor in (1, 2)]
    pid = os.posix_spawnp(command[0], command, os.environ, file_actions=actions)
    os.close(theirs)
    with open(ours, "rb") as output:
        for line in output:
            sys.stderr.buffer.write(line.replace(hidden.encode(), b""))
    return os.waitpid(pid, 0)[1]


if __name__ == "__main__":
    main()
