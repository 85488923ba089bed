"""Reads the simple shell lines that scripts run. One that only a real shell understands gives None."""

import glob
import os
import re
import shlex
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""[ \t]*(?:
        (?P<joint>&&|\|\||[;|])
      | (?P<merge>[12]?>&[12])
      | (?P<redirect>[12]?>>?)
      | (?P<word>(?:'[^']*'|"[^"$`\\]*"|[^\s'"$`\\;&|<>(){}\#])+)
    )""",
    re.VERBOSE,
)
_PIECE = re.compile(r"""'([^']*)'|"([^"]*)"|([^'"]+)""")
_VARIABLE = re.compile(r"'[^']*'|\$(\w+)|\$\{(\w+)\}")


@dataclass
class Command:
    joint: str = ""  # what joins it to the command before
    words: list[str] = field(default_factory=list)
    redirections: list[tuple[str, str]] = field(default_factory=list)  # 2>&1 has no file

    def __str__(self) -> str:
        files = (operator + (shlex.quote(file) if file else "") for operator, file in self.redirections)
        return " ".join((self.joint, shlex.join(self.words), *files))


def parse(line: str, folder: str) -> list[Command] | None:
    line = _VARIABLE.sub(_value, line).strip().removesuffix(";").rstrip()
    commands, position, redirect = [Command()], 0, ""
    while position < len(line):
        token = _TOKEN.match(line, position)
        if not token or (redirect and not token["word"]):
            return None
        position = token.end()
        if token["joint"]:
            commands.append(Command(token["joint"]))
        elif token["merge"]:
            commands[-1].redirections.append((token["merge"], ""))
        elif token["redirect"]:
            redirect = token["redirect"]
        elif redirect:
            commands[-1].redirections.append((redirect, _expand(token["word"], folder)[0]))
            redirect = ""
        else:
            commands[-1].words += _expand(token["word"], folder)
    return commands if not redirect and all(command.words for command in commands) else None


def _value(match: re.Match[str]) -> str:
    """A value that the shell would split or expand is left as it is, and so is not understood."""
    value = os.environ.get(match[1] or match[2] or "", "")
    return value if re.fullmatch(r"[\w./+-]+", value) else match[0]


def _expand(word: str, folder: str) -> list[str]:
    pieces = _PIECE.findall(os.path.expanduser(word))
    pattern = "".join(glob.escape(single + double) + bare for single, double, bare in pieces)
    matches = (
        glob.glob(pattern, root_dir=folder) if any(set(bare) & set("*?[") for *_, bare in pieces) else []
    )
    return sorted(matches) or ["".join(map("".join, pieces))]
