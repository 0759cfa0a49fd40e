"""Words that belong to one room: only `cli` names a flag or a command, and only `libs/druid` and the roles Druid."""

import re
from collections.abc import Iterator
from pathlib import Path

from rooms.modules import Module
from rooms.tokens import Token, split_at_commas, text_at, tokenize, walk
from rooms.workspace import Crate

_MAY_NAME_DRUID = {"libs/druid", "cli", "client", "coordinator", "worker"}
# After an article, as in "a deltasplit worker", the words are prose.
_FLAG_OR_COMMAND = re.compile(r"(?<!-)--[a-z][a-z0-9-]*|(?<!\b[Aa] )(?<!\b[Tt]he )\bdeltasplit [a-z][a-z-]*")
_LINE_CONTINUATION = re.compile(r"\\\n\s*")


def check_command_line(modules: dict[str, list[Module]]) -> list[str]:
    """Looks for the binary's real flags and commands, so that text such as a multipart boundary passes."""
    known = {word for module in modules.get("cli", []) for word in _declared_words(module.tokens)}
    if "cli" in modules and not known:
        return ["cli: found none of clap's flags or commands, so the other rooms cannot be checked for them"]
    known |= {"--help", "--version"}
    faults = [
        f"{module.file}:{token.line}: only cli may name `{word}`"
        for room in modules
        if room != "cli"
        for module in modules[room]
        for token in walk(module.tokens)
        if token.kind == "string"
        for word in _FLAG_OR_COMMAND.findall(_LINE_CONTINUATION.sub("", token.text).replace("\\n", " "))
        if word in known
    ]
    return list(dict.fromkeys(faults))


def _declared_words(tokens: list[Token]) -> Iterator[str]:
    """The long flags and the commands that clap derives from these tokens."""
    derives_commands = False
    for index, token in enumerate(tokens):
        attribute = text_at(token.inside, 0) if token.text == "[" else ""
        if attribute == "derive":
            derives_commands |= any(part.text == "Subcommand" for part in walk(token.inside))
        elif attribute in ("arg", "clap"):
            for setting in split_at_commas(token.inside[-1].inside):
                if setting[0].text == "long" and len(setting) > 1:
                    yield "--" + setting[-1].text.strip('"')
                elif setting[0].text == "long":
                    fields = (tokens[at - 1].text for at in range(index, len(tokens)) if tokens[at].text == ":")
                    yield "--" + next(fields, "").replace("_", "-")
        elif token.text == "{":
            if derives_commands:
                for variant in (part.text for part in token.inside if part.kind == "name"):
                    yield "deltasplit " + re.sub(r"(?<=.)(?=[A-Z])", "-", variant).lower()
            derives_commands = False
            yield from _declared_words(token.inside)


def check_druid(root: Path, crates: list[Crate]) -> list[str]:
    folders = {entry.parent for crate in crates if crate.room not in _MAY_NAME_DRUID for entry in crate.entry_files}
    faults = [
        f"{file.relative_to(root).as_posix()}:{token.line}: only libs/druid and the roles may name Druid: {token.text}"
        for folder in sorted(folders)
        for file in sorted(folder.rglob("*.rs"))
        for token in walk(tokenize(file.read_text(encoding="utf-8")))
        if token.kind == "name" and "druid" in token.text.lower()
    ]
    return list(dict.fromkeys(faults))
