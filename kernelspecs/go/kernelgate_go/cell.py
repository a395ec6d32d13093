"""Reads a cell, and rewrites it to call the prelude. Every line keeps its number, plus one."""

import json
import re

from kernelgate_go.syntax import Statement, Token, blocks, scan, specs, statements

_DECLARATIONS = ("const", "func", "import", "type", "var")
_ASSIGNMENT = re.compile(r"\+\+|--|(<<|>>|&\^|[-+*/%&|^:])?=")
# Calls that are made for their effect, and return a count of bytes that nobody wants to see.
_PRINT = re.compile(
    r"(fmt\.F?[Pp]rint(f|ln)?|io\.Copy|[\w.]+\.Write(String|Byte|Rune)?)\(", re.ASCII
)
_MAX_DEPTH = 30


def quote(text: str) -> str:
    """A Go string literal. Go allows neither a surrogate nor a byte order mark in source."""
    whole = text.encode(errors="replace").decode()
    return json.dumps(whole, ensure_ascii=False).replace("\ufeff", "\\ufeff")


class Cell:
    def __init__(self, code: str) -> None:
        self.code = code.removeprefix("\ufeff")
        self.names: dict[str, int] = {}
        """What it declares or assigns to, each with the first line that does."""
        self.imports: dict[str, int] = {}
        self.methods: list[tuple[str, str]] = []
        """The type and the name of each that it declares."""
        self._source = _expand_commands(self.code)
        self._edits: list[tuple[int, int, str]] = []
        self._marks: list[tuple[int, int, str]] = []
        self._statements = list(statements(scan(self._source)[0]))
        openings = [_words(statement[:3]) for statement in self._statements]
        has_main = ["func", "main", "("] in openings
        self.is_program = has_main and openings[0] == ["package", "main"]
        self._calls_main = has_main and ["main", "("] not in openings
        if not self.is_program:
            self._read_top_level()

    def rewritten(self, number: int, build_script: str, *, marked: bool = True) -> str:
        begin = f"_kg_begin({number})\n"
        if self.is_program:
            return f"{begin}_kg_program({quote(build_script)}, {quote(self.code)})"
        pieces, done = [begin], 0
        edits = (self._marks if marked else []) + self._edits
        for start, end, text in sorted(edits, key=lambda edit: edit[0]):
            pieces += [self._source[done:start], text]
            done = end
        pieces.append(self._source[done:])
        last = "".join(_words(self._statements[-1])) if self._statements else ""
        if self._calls_main:
            pieces.append("\nmain()")
        elif _PRINT.fullmatch(last):
            pieces.append("\n_kg_line = 0")
        return "".join(pieces)

    def _read_top_level(self) -> None:
        run: list[Statement] = []
        for statement in self._statements:
            first = statement[0]
            if first.text == "package" and len(statement) == 2:
                self._edits.append((first.start, statement[1].start + len(statement[1].text), ""))
            elif first.text in _DECLARATIONS and not _is_function_literal(statement):
                run.append(statement)
                self._read_declaration(statement)
            else:
                self._mark_declarations(run)
                run = []
                self._read_statement(statement, 0)
                if first.text == "func":
                    # The interpreter would take it for a declaration.
                    call = statement[-1].start
                    self._edits += [(first.start, first.start, "("), (call, call, ")")]
        self._mark_declarations(run)

    def _mark_declarations(self, run: list[Statement]) -> None:
        """Only neighbouring declarations may use each other in any order, so they share a mark."""
        lines = [spec[0].line for each in run if each[0].text == "var" for spec in specs(each)]
        if lines:
            self._mark(run[0][0], lines[0] if len(lines) == 1 else 0)

    def _read_declaration(self, statement: Statement) -> None:
        keyword, *rest = statement
        if keyword.text == "import":
            for *_, path in specs(statement):
                if path.text[0] in '"`':
                    self.imports.setdefault(path.text.strip('"`'), path.line)
        elif keyword.text == "func" and rest:
            self._note(rest[0])
            if rest[0].inside and len(rest) > 1:
                self.methods.append((rest[0].inside[-1].text, rest[1].text))
            if rest[0].text == "main":
                self._read_block(rest[-1].inside, 1)
        elif keyword.text in ("var", "const"):
            for spec in specs(statement):
                words = _words(spec)
                self._note_list(spec[: words.index("=")] if "=" in words else spec)

    def _read_statement(self, statement: Statement, depth: int) -> None:
        if statement[0].text not in ("case", "default", "else"):
            self._mark(statement[0], statement[0].line)
        bodies = list(blocks(statement))
        for body in bodies if depth < _MAX_DEPTH else ():
            self._read_block(body, depth + 1)
        if bodies or statement[0].text in _DECLARATIONS:
            return
        for index, token in enumerate(statement):
            if _ASSIGNMENT.fullmatch(token.text):
                if token.text != ":=" or not depth:
                    self._note_list(statement[:index])
                break

    def _read_block(self, tokens: list[Token], depth: int) -> None:
        for statement in statements(tokens):
            self._read_statement(statement, depth)

    def _mark(self, token: Token, line: int) -> None:
        """The interpreter gives a panic no position, so the cell keeps track of its own."""
        self._marks.append((token.start, token.start, f"_kg_line = {line}; "))

    def _note_list(self, tokens: list[Token]) -> None:
        for token, before in zip(tokens, [",", *_words(tokens)], strict=False):
            if before == ",":
                self._note(token)

    def _note(self, token: Token) -> None:
        if token.text.isidentifier() and token.text != "_":
            self.names.setdefault(token.text, token.line)


def _words(tokens: list[Token]) -> list[str]:
    return [token.text for token in tokens]


def _is_function_literal(statement: Statement) -> bool:
    words = _words(statement)
    return words[:2] == ["func", "("] and words[-2:] == ["{", "("]


def _expand_commands(code: str) -> str:
    """Leading `$command` and `%cd` lines become Go, so that their output goes the same way."""
    lines = code.split("\n")
    for index, line in enumerate(map(str.strip, lines)):
        if line.startswith("$"):
            lines[index] = f"_kg_shell({quote(line[1:])})"
        elif line.startswith("%cd "):
            lines[index] = f"_kg_check(_kg_os.Chdir({quote(line[4:].strip())}))"
        elif line:
            break
    return "\n".join(lines)
