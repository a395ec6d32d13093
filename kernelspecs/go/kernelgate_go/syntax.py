"""Splits Go source into statements. It takes any text: finding mistakes is the compiler's job."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))
    |`[^`]*`?|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?
    |\w+|\+\+|--|(?:<<|>>|&\^|[-+*/%&|^<>=!:])=|\n|\S""",
    re.DOTALL | re.VERBOSE,
)
_LAST_OF_A_STATEMENT = re.compile(r"""[\w"'`(\[{]|\+\+|--""")
# The only values in a statement's header that end in a brace.
_LITERAL = re.compile(r"(\[ (\* )?\w+( \. \w+)?|(struct|interface) \{|func \([^{]*) \{$")
_WITH_HEADER = ("for", "if", "switch")


class Token(NamedTuple):
    """A pair of brackets is one token, whose text is the opening one."""

    text: str
    start: int
    line: int
    inside: list["Token"]


Statement = list[Token]


def scan(code: str) -> tuple[list[Token], bool]:
    """The tokens, and whether every bracket, comment and raw string was closed."""
    levels: list[list[Token]] = [[]]
    line, closed = 1, True
    for match in _TOKEN.finditer(code):
        text = match[0]
        if text in (")", "]", "}") and len(levels) > 1:
            levels.pop()
        elif not match["comment"]:
            levels[-1].append(token := Token(text, match.start(), line, []))
            if text in ("(", "[", "{"):
                levels.append(token.inside)
        for opening, closing in (("`", "`"), ("/*", "*/")):
            if text.startswith(opening) and not text[len(opening) :].endswith(closing):
                closed = False
        line += text.count("\n")
    return levels[0], closed and len(levels) == 1


def statements(tokens: list[Token]) -> Iterator[Statement]:
    current: Statement = []
    for token in tokens:
        if token.text not in ("\n", ";"):
            current.append(token)
        elif current and _ends(current, token):
            yield current
            current = []
        elif current and token.text == ";":
            current.append(token)
    if current:
        yield current


def _ends(statement: Statement, separator: Token) -> bool:
    last = statement[-1].text
    if separator.text == ";":
        if not any(token.text in _WITH_HEADER for token in statement[:3]):
            return True
        return last == "{" and not _LITERAL.search(" ".join(t.text for t in statement[-8:]))
    if last == ":":
        return statement[0].text in ("case", "default")
    return bool(_LAST_OF_A_STATEMENT.match(last))


def blocks(statement: Statement) -> Iterator[list[Token]]:
    """The bodies of a `for`, `if`, `switch` or `select`, as opposed to composite literals."""
    words = [token.text for token in statement]
    first = words[2] if words[1:2] == [":"] and len(words) > 2 else words[0]
    if first in (*_WITH_HEADER, "select", "{"):
        for token, following in zip(statement, [*words[1:], None], strict=True):
            if token.text == "{" and following in (None, "else"):
                yield token.inside


def specs(declaration: Statement) -> list[Statement]:
    """What follows `var`, `const` or `import`, with or without parentheses."""
    rest = declaration[1:]
    if rest and rest[0].text == "(":
        return list(statements(rest[0].inside))
    return [rest] if rest else []
