"""Finds cycles among a crate's files, and among sibling modules each taken with everything beneath it."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile

from rooms.modules import Module, Segments
from rooms.paths import Item, resolve


@dataclass
class Edge:
    """The first place where one file names an item of another."""

    user: Module
    line: int
    item: str
    owner: Module


Graph = dict[tuple[Segments, Segments], list[Edge]]


def check(modules: list[Module]) -> list[str]:
    files: Graph = defaultdict(list)
    siblings: Graph = defaultdict(list)
    for edge in _edges(modules):
        user, owner = edge.user.file_path, edge.owner.file_path
        files[user, owner].append(edge)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(user, owner, strict=False))))
        if shared < min(len(user), len(owner)):
            siblings[user[: shared + 1], owner[: shared + 1]].append(edge)

    crate = modules[0].file
    faults = [_describe(f"{crate}: these files form a cycle", cycle) for cycle in _cycles(files)]
    for cycle in _cycles(siblings):
        # Where no file beneath the siblings takes part, the cycle of files has said it all.
        if any(edges != files.get(pair) for pair, edges in cycle.items()):
            faults.append(_describe(f"{crate}: these modules, with everything beneath them, form a cycle", cycle))
    return faults


def _edges(modules: list[Module]) -> list[Edge]:
    edges: dict[tuple[str, str, str], Edge] = {}
    for module in modules:
        for mention in module.mentions:
            if mention.may_be_variable and mention.path[0] in module.variables:
                continue
            for item in resolve(mention.scope, mention.path):
                if isinstance(item, Item) and item.module and item.module.file != module.file:
                    edge = Edge(module, mention.line, item.name, item.module)
                    edges.setdefault((module.file, item.module.file, item.name), edge)
    return list(edges.values())


def _cycles(graph: Graph) -> list[Graph]:
    """The strongly connected components of more than one node."""
    successors = defaultdict(set)
    for user, owner in graph:
        successors[user].add(owner)
    reachable = {}
    for start in list(successors):
        seen, waiting = {start}, [start]
        while waiting:
            new = successors[waiting.pop()] - seen
            seen |= new
            waiting += new
        reachable[start] = seen

    components: dict[frozenset[Segments], Graph] = defaultdict(dict)
    for user, owner in sorted(graph):
        # An edge lies on a cycle if it leads back to its start, and nodes of one component reach the same nodes.
        if user in reachable.get(owner, ()):
            components[frozenset(reachable[user])][user, owner] = graph[user, owner]
    return list(components.values())


def _describe(title: str, cycle: Graph) -> str:
    lines = [f"{title}: {', '.join(_name(user) for user in sorted({user for user, _ in cycle}))}"]
    for (user, owner), edges in cycle.items():
        lines.append(f"  {_name(user)} -> {_name(owner)}")
        lines += [f"      {edge.user.file}:{edge.line}: {edge.item} of {edge.owner.file}" for edge in edges]
    return "\n".join(lines)


def _name(path: Segments) -> str:
    return "::".join(path) or "crate"
