"""Which other programs only look: those that libraries and scripts ask about the machine and the code."""

import os
import re
from collections.abc import Sequence

_ANY_ARGUMENTS = """
    arch cat clear cls cut df du echo false free getconf grep head id ls lsb_release lscpu lspci nproc
    objdump otool printf ps pwd rocminfo sw_vers tail tr true uname uptime ver wc where which whoami
"""
READERS = ("cat", "du", "head", "ls", "tail", "wc")  # their arguments are files, which may be in the overlay
_VERSIONED = re.compile(
    r"(.*-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|icpx|nvcc|hipcc|ptxas|ld|ldd|cmake|ninja|make|git|git-lfs|ffmpeg"
    r"|ffprobe|dot|java|conda|pip|python|mpirun)[-\d.]*"
)
_ASKS_VERSION = {"--version", "-version", "-v", "-V", "-dumpversion", "-dumpfullversion", "version"}

# For programs that can also change things, the arguments (joined by spaces) with which they do not.
_ONLY_WITH = {
    "awk": r"(-F ?\S+ )?\{ ?print [$\w, ]+\}",
    "date": r"(-u ?)?(\+.*)?",
    "file": r"(-b )?[^-].*",
    "hostname": r"(-[fiIs])?",
    "ldconfig": r"-p",
    "nvidia-smi": r"topo -m|((-L|-q|--list-gpus|--version|--(query|format|id|display)\S*|-[di] \S+)( |$))*",
    "pip": r"freeze|list",
    "sort": r"(-[hnru]+ ?|-k ?\S+ ?)*",
    "stty": r"size",
    "sysctl": r"(-[an] ?)?[\w. ]*",
    "tput": r"cols|lines",
}

_GIT_READS = "cat-file describe diff diff-index log ls-files rev-list rev-parse show show-ref status version"
_GIT_ONLY_WITH = {
    "branch": r"((--show-current|--list|--contains( \S+)?|--no-color|-a|-r|-vv?)( |$))*",
    "config": r"(--(global|local) )?(--get \S+|--list|-l|[\w.]+\.\w+)",
    "remote": r"(-v|get-url \S+)?",
    "symbolic-ref": r"((-q|--short) )*HEAD",
    "tag": r"(-l|--list|--points-at \S+)?",
}


def program_name(word: str) -> str:
    return os.path.basename(word).removesuffix(".exe")


def split_git(arguments: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Git's own options, then its command with that command's arguments."""
    start = 0
    while start < len(arguments) and re.match(
        r"-C$|--(no-pager|no-optional|git-dir|work-tree)", arguments[start]
    ):
        start += 2 if arguments[start] in ("-C", "--git-dir", "--work-tree") else 1
    return arguments[:start], arguments[start:]


def only_looks(words: Sequence[str]) -> bool:
    name, arguments = program_name(words[0]), words[1:]
    if name in _ANY_ARGUMENTS.split():
        return True
    if _VERSIONED.fullmatch(name) and len(arguments) == 1 and arguments[0] in _ASKS_VERSION:
        # To these, a bare word is a script or a target, and -v means verbose.
        return not name.startswith(("python", "make", "ninja")) or arguments[0] in ("--version", "-V")
    if name == "git":
        name, *rest = split_git(arguments)[1] or [""]
        if name in _GIT_READS.split():
            return not any(word.startswith("--output") for word in rest)
        return name in _GIT_ONLY_WITH and bool(re.fullmatch(_GIT_ONLY_WITH[name], " ".join(rest)))
    return name in _ONLY_WITH and bool(re.fullmatch(_ONLY_WITH[name], " ".join(arguments)))
