"""Reads a crate's modules: what each defines, what it imports, and the paths that it mentions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rooms.tokens import Token, split_at_commas, text_at, tokenize, without_tests

Segments = tuple[str, ...]
_DEFINERS = {"struct", "enum", "union", "trait", "type", "fn", "const", "static"}


@dataclass(eq=False)
class Scope:
    """The imports of a module, or of a block within the scope `outer`. Globs are kept under the name `*`."""

    module: Module
    outer: Scope | None = None
    imports: dict[str, list[Segments]] = field(default_factory=dict)


@dataclass
class Mention:
    path: Segments
    line: int
    scope: Scope
    may_be_variable: bool = False


class Module:
    """A file, or a `mod name { ... }` within one."""

    def __init__(self, parent: Module | None, file: str, file_path: Segments, tokens: list[Token]) -> None:
        self.parent = parent
        self.root: Module = parent.root if parent else self
        self.file = file
        # The path from the crate's root to the module that is the whole file.
        self.file_path = file_path
        self.tokens = tokens
        self.scope = Scope(self)
        self.children: dict[str, Module] = {}
        # For each item, the module whose text defines it. That is another one only for an exported macro.
        self.items: dict[str, Module] = {}
        self.variables: set[str] = set()
        self.mentions: list[Mention] = []


def read_modules(root: Path, entry: Path, faults: list[str]) -> list[Module]:
    """Every module that `entry` leads to, other than those of tests."""
    reader = _Reader(root, faults)
    reader.read_file(None, entry, entry.parent, ())
    return reader.modules


class _Reader:
    def __init__(self, root: Path, faults: list[str]) -> None:
        self.root = root
        self.faults = faults
        self.modules: list[Module] = []

    def read_file(self, parent: Module | None, file: Path, folder: Path, path: Segments) -> Module:
        tokens = without_tests(tokenize(file.read_text(encoding="utf-8")))
        return self._read(Module(parent, file.relative_to(self.root).as_posix(), path, tokens), folder, path)

    def _read(self, module: Module, folder: Path, path: Segments) -> Module:
        self.modules.append(module)
        own: list[Token] = []
        tokens = iter(module.tokens)
        for token in tokens:
            if token.text != "mod":
                own.append(token)
                continue
            name, body = next(tokens, token).text, next(tokens, token)
            own.append(Token("mark", ";", token.line))
            files = [file for file in (folder / f"{name}.rs", folder / name / "mod.rs") if file.is_file()]
            if body.text == "{":
                inline = Module(module, module.file, module.file_path, body.inside)
                module.children[name] = self._read(inline, folder / name, (*path, name))
            elif files:
                module.children[name] = self.read_file(module, files[0], folder / name, (*path, name))
            else:
                self.faults.append(f"{module.file}:{token.line}: there is neither {name}.rs nor {name}/mod.rs")
        _note_items(module, own)
        _note_paths(module.scope, own)
        return module


def _note_items(module: Module, tokens: list[Token]) -> None:
    exported = False
    for index, token in enumerate(tokens):
        before = text_at(tokens, index - 1)
        if token.text == "[" and text_at(token.inside, 0) == "macro_export":
            exported = True
        elif before == "!" and text_at(tokens, index - 2) == "macro_rules":
            module.items[token.text] = module
            if exported:
                module.root.items[token.text] = module
            exported = False
        elif token.kind == "name" and token.text not in _DEFINERS and token.text != "mut":
            keyword = index - 2 if before == "mut" else index - 1
            # `*const T` is a pointer.
            if text_at(tokens, keyword) in _DEFINERS and text_at(tokens, keyword - 1) != "*":
                module.items[token.text] = module


def _note_paths(scope: Scope, tokens: list[Token]) -> None:
    index = 0
    in_enum_head = False
    while index < len(tokens):
        token = tokens[index]
        if token.text == "use" and text_at(tokens, index + 1) != "<":
            index = _note_use(scope, tokens, index)
        elif token.kind == "name":
            in_enum_head |= token.text == "enum"
            index = _note_path(scope, tokens, index)
        elif token.text == "{":
            # The names of an enum's variants are definitions, and only their fields mention anything.
            inside = [part for part in token.inside if part.kind != "name" or not in_enum_head]
            _note_paths(Scope(scope.module, outer=scope), inside)
            in_enum_head = False
            index += 1
        else:
            is_attribute = token.text == "[" and text_at(tokens, index - 1) == "#"
            _note_paths(scope, _qualified_paths(token.inside) if is_attribute else token.inside)
            index += 1


def _qualified_paths(attribute: list[Token]) -> list[Token]:
    """Drops an attribute's keys, such as `error` and `from`, which name no item."""
    return [
        Token(token.kind, token.text, token.line, _qualified_paths(token.inside))
        for index, token in enumerate(attribute)
        if not token.text.islower()
        or text_at(attribute, index - 1) in ("::", "=")
        or text_at(attribute, index + 1) == "::"
    ]


def _note_path(scope: Scope, tokens: list[Token], start: int) -> int:
    end = start + 1
    while text_at(tokens, end) == "::" and end + 1 < len(tokens) and tokens[end + 1].kind == "name":
        end += 2
    path = tuple(token.text for token in tokens[start:end:2])
    before, after = text_at(tokens, start - 1), text_at(tokens, end)
    is_member = before == "." or (before == "::" and path[0] != "std")
    if len(path) == 1 and path[0].islower() and (after in (":", "|") or before in ("let", "mut", "for", "|")):
        scope.module.variables.add(path[0])
    is_definition = before in _DEFINERS or (len(path) == 1 and after == ":")
    if not is_member and not is_definition:
        may_be_variable = len(path) == 1 and after not in ("(", "!", "::")
        scope.module.mentions.append(Mention(path, tokens[start].line, scope, may_be_variable))
    return end


def _note_use(scope: Scope, tokens: list[Token], start: int) -> int:
    end = next((index for index in range(start, len(tokens)) if tokens[index].text == ";"), len(tokens))
    is_public = text_at(tokens, start - (2 if text_at(tokens, start - 1) == "(" else 1)) == "pub"
    for name, path, line in _use_tree((), tokens[start + 1 : end]):
        scope.imports.setdefault(name, []).append(path)
        # A re-export counts only where the file goes on to use the name.
        if not is_public or path[0] == "std":
            scope.module.mentions.append(Mention(path, line, scope))
    return end


def _use_tree(prefix: Segments, tokens: list[Token]) -> Iterator[tuple[str, Segments, int]]:
    """The name, path and line of each leaf."""
    alias = ""
    if text_at(tokens, len(tokens) - 2) == "as":
        alias, tokens = tokens[-1].text, tokens[:-2]
    path = prefix + tuple(token.text for token in tokens if token.kind == "name" or token.text == "*")
    if text_at(tokens, len(tokens) - 1) == "{":
        for branch in split_at_commas(tokens[-1].inside):
            yield from _use_tree(path, branch)
    elif path:
        if len(path) > 1 and path[-1] == "self":
            path = path[:-1]
        yield alias or path[-1], path, tokens[-1].line
