"""Follows a path through imports and re-exports to the module that defines its item.

Types are not inferred, so a call such as `value.method()` leads nowhere, whichever file holds the `impl`.
"""

from dataclasses import dataclass

from rooms.modules import Module, Scope, Segments


@dataclass(frozen=True)
class Item:
    name: str
    module: Module | None
    """None for an item of another crate."""


Target = Module | Item
# The lookups under way. Imports can lead back to themselves, as in `mod scan; pub use scan::scan;`.
Pending = frozenset[tuple[Scope, str]]


def resolve(scope: Scope, path: Segments, pending: Pending = frozenset()) -> list[Target]:
    """What a path may mean. A module and a function can share a name, so there may be several answers."""
    targets = _resolve_first(scope, path[0], pending)
    for name in path[1:]:
        modules = [target for target in targets if isinstance(target, Module)]
        if not modules:
            # The rest names a variant or an associated item of a type, and the type is what counts.
            return [item for item in targets if isinstance(item, Item) and (item.name[0].isupper() or not item.module)]
        targets = [target for module in modules for target in _resolve_member(module, name, pending)]
    return targets


def _resolve_first(scope: Scope, name: str, pending: Pending) -> list[Target]:
    if name == "crate":
        return [scope.module.root]
    if name in ("self", "super"):
        return _resolve_member(scope.module, name, pending)
    enclosing: Scope | None = scope
    while enclosing:
        if found := _look_up(enclosing, name, pending):
            return found
        enclosing = enclosing.outer
    return [Item(name, None)]


def _resolve_member(module: Module, name: str, pending: Pending) -> list[Target]:
    if name == "self":
        return [module]
    if name == "super":
        return [module.parent] if module.parent else []
    if name == "*":
        return [Item(name, module)] if module.items else []
    if found := _look_up(module.scope, name, pending):
        return found
    # The name comes from another crate's glob, or else a macro defines it here.
    globbed = [target for path in module.scope.imports.get("*", []) for target in _globbed(module.scope, path, pending)]
    return [Item(name, module if all(isinstance(target, Module) for target in globbed) else None)]


def _globbed(scope: Scope, path: Segments, pending: Pending) -> list[Target]:
    return [] if (scope, "*") in pending else resolve(scope, path[:-1], pending | {(scope, "*")})


def _look_up(scope: Scope, name: str, pending: Pending) -> list[Target]:
    found: list[Target] = []
    if scope.outer is None:
        if name in scope.module.children:
            found.append(scope.module.children[name])
        if name in scope.module.items:
            found.append(Item(name, scope.module.items[name]))
    if (scope, name) in pending:
        return found
    pending |= {(scope, name)}
    for path in scope.imports.get(name, []):
        found += resolve(scope, path, pending)
    if found:
        return found
    for path in scope.imports.get("*", []):
        for target in _globbed(scope, path, pending):
            if isinstance(target, Module):
                found += _look_up(target.scope, name, pending)
    return found
