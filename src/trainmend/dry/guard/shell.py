"""Reads the simple shell lines that scripts run. One that only a real shell understands gives None."""

import glob
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""[ \t]*(?:
        (?P<merge>[12]?>&[12])
      | (?P<redirect>[12&]?>>?|<)
      | (?P<joint>&&|\|\||[;|&\n])\s*
      | (?P<word>(?:'[^']*'|"(?:[^"$`\\]|\\\w)*"|[^\s'"$`\\;&|<>(){}\#])+)
    )""",
    re.VERBOSE,
)
_PIECE = re.compile(r"""'([^']*)'|"([^"]*)"|([^'"]+)""")
_VARIABLE = re.compile(r"'[^']*'|\$([A-Za-z_]\w*)|\$\{(\w+)\}")
_SUBSTITUTION = re.compile(r"'[^']*'|\$\(([^()]*)\)|`([^`]*)`")
_ONE_WORD = re.compile(r"[\w./+,:=@%-]+")  # the shell would neither split nor expand it
_ONLY_EXPORTS = re.compile(r"\s*export [^;&|<>(`\n]*")  # to a shell that then ends
_GRAMMAR = re.compile(r"[.!]|\[\[|\w+=.*|case|eval|exec|exit|export|for|if|set|source|time|trap|until|while")
_PREFIX = re.compile(r"nohup|(LANG|LC_ALL)=\S*")  # these change nothing that matters here


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    redirections: list[tuple[str, str]] = field(default_factory=list)  # 2>&1 has no file

    def __str__(self) -> str:
        files = (operator + (shlex.quote(file) if file else "") for operator, file in self.redirections)
        return " ".join((shlex.join(self.words), *files))


@dataclass
class Pipeline:
    """Its words are as they were typed: what a pattern matches depends on the pipelines before it."""

    joint: str = ""  # what joins it to the one before
    commands: list[Command] = field(default_factory=lambda: [Command()])
    in_background: bool = False

    def expanded(self, folder: str) -> list[Command]:
        return [
            Command(
                [each for word in command.words for each in _expand(word, folder)],
                [(operator, _expand(file, folder)[0]) for operator, file in command.redirections],
            )
            for command in self.commands
        ]


def parse(line: str, environment: Mapping[str, str] = os.environ) -> list[Pipeline] | None:
    if _ONLY_EXPORTS.fullmatch(line):
        return []
    line = _VARIABLE.sub(lambda match: _value(match, environment), line).strip()
    pipelines, position, redirect = [Pipeline()], 0, ""
    while position < len(line):
        token, command = _TOKEN.match(line, position), pipelines[-1].commands[-1]
        if not token or (redirect and not token["word"]):
            return None
        position = token.end()
        if token["joint"] == "|":
            pipelines[-1].commands.append(Command())
        elif token["joint"]:
            pipelines[-1].in_background = token["joint"] == "&"
            if position < len(line) or token["joint"] not in (";", "&"):
                pipelines.append(Pipeline(token["joint"]))
        elif token["merge"]:
            command.redirections.append((token["merge"], ""))
        elif token["redirect"]:
            redirect = token["redirect"]
        elif redirect:
            command.redirections.append((redirect.removeprefix("&"), token["word"]))
            command.redirections += [("2>&1", "")] * redirect.startswith("&")
            redirect = ""
        elif command.words or not _PREFIX.fullmatch(token["word"]):
            command.words.append(token["word"])
    commands = [command for pipeline in pipelines for command in pipeline.commands]
    if redirect or any(not command.words or _GRAMMAR.fullmatch(command.words[0]) for command in commands):
        return None
    return pipelines


def with_answers(line: str, ask: Callable[[str], str]) -> str:
    """Fills in each `$(...)` to which `ask` gives one word."""

    def answer(match: re.Match[str]) -> str:
        inner = match[1] or match[2]
        # A `cd` before it has not been made yet.
        if not inner or re.search(r"\bcd ", line[: match.start()]):
            return match[0]
        return word if _ONE_WORD.fullmatch(word := ask(inner).strip()) else match[0]

    return _SUBSTITUTION.sub(answer, line)


def _value(match: re.Match[str], environment: Mapping[str, str]) -> str:
    """A value that the shell would split or expand is left as it is, and so is not understood."""
    name = match[1] or match[2]
    if not name:
        return match[0]
    if value := environment.get(name):
        return value if _ONE_WORD.fullmatch(value) else match[0]
    return match[0] if match.string[match.end() :].lstrip('"').startswith(("/", "*")) else ""


def _expand(word: str, folder: str) -> list[str]:
    pieces = _PIECE.findall(os.path.expanduser(word))
    pattern = "".join(glob.escape(single + double) + bare for single, double, bare in pieces)
    matches = (
        glob.glob(pattern, root_dir=folder) if any(set(bare) & set("*?[") for *_, bare in pieces) else []
    )
    return sorted(matches) or ["".join(map("".join, pieces))]
