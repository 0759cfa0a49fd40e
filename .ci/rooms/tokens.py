"""Turns Rust into trees of tokens, without comments, and leaves out what only tests compile."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""(?P<space>\s+|//[^\n]*)
      | (?P<comment>/\*)
      | (?P<string>[bc]?r(?P<hashes>\#*)".*?"(?P=hashes)|[bc]?"(?:\\.|[^"\\])*")
      | (?P<literal>b?'(?:\\.[^']*|[^'\\])'|'\w+|\d\w*)
      | (?P<name>(?:r\#)?\w+)
      | (?P<open>[(\[{])
      | (?P<close>[)\]}])
      | (?P<mark>::|\.\.=?|.)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_HAS_COMMAS_IN_HEAD = {"fn", "impl", "struct", "enum", "trait", "type", "const", "static", "let"}


@dataclass
class Token:
    """A name, string, literal or mark; or an opening bracket, with everything up to its partner `inside`."""

    kind: str
    text: str
    line: int
    inside: list["Token"] = field(default_factory=list)


def tokenize(source: str) -> list[Token]:
    stack: list[list[Token]] = [[]]
    position, line = 0, 1
    while match := _TOKEN.match(source, position):
        kind = match.lastgroup or ""
        end = _end_of_comment(source, position) if kind == "comment" else match.end()
        if kind == "close":
            if len(stack) > 1:
                stack.pop()
        elif kind not in ("space", "comment"):
            token = Token(kind, match[0].removeprefix("r#") if kind == "name" else match[0], line)
            stack[-1].append(token)
            if kind == "open":
                stack.append(token.inside)
        line += source.count("\n", position, end)
        position = end
    return stack[0]


def _end_of_comment(source: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(source, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(source)


def text_at(tokens: list[Token], index: int) -> str:
    """The text of a token, or nothing beyond either end."""
    return tokens[index].text if 0 <= index < len(tokens) else ""


def walk(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from walk(token.inside)


def split_at_commas(tokens: list[Token]) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.text == ",":
            parts.append([])
        else:
            parts[-1].append(token)
    return [part for part in parts if part]


def without_tests(tokens: list[Token]) -> list[Token]:
    """Drops whatever is under `#[cfg(test)]` or `#[cfg(all(test, ...))]`."""
    kept = []
    index = 0
    while index < len(tokens):
        token = tokens[index]
        if token.text == "#" and text_at(tokens, index + 1) == "[" and _is_test_only(tokens[index + 1].inside):
            index = _end_of_item(tokens, index + 2)
        else:
            kept.append(Token(token.kind, token.text, token.line, without_tests(token.inside)))
            index += 1
    return kept


def _is_test_only(attribute: list[Token]) -> bool:
    if [token.text for token in attribute] != ["cfg", "("]:
        return False
    condition = attribute[1].inside
    if [token.text for token in condition] == ["all", "("]:
        condition = condition[1].inside
    return any(token.text == "test" for token in condition)


def _end_of_item(tokens: list[Token], start: int) -> int:
    # A comma ends a field, a variant or an arm of a match, but not `fn f<A, B>()`.
    endings = {";", "{", ","}
    for index in range(start, len(tokens)):
        if tokens[index].text in _HAS_COMMAS_IN_HEAD:
            endings.discard(",")
        if tokens[index].text in endings:
            return index + 1
    return len(tokens)
