"""What we know of other programs: which only look, and which give the script nothing that it needs."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress

# Their arguments are files, which may be in the overlay.
READERS = re.compile(
    r"awk|cat|cmp|cut|diff|du|[ef]?grep|find|head|ls|(md5|sha\d*)sum|sed|stat|tail|test|wc|\["
)

_ANY_ARGUMENTS = """
    [ arch basename cat clear cls cmp cut df diff dirname du echo egrep false fc-list fc-match fgrep findmnt
    free getconf getent grep groups head id ldd locale ls lsb_release lsblk lscpu lsmem lsmod lsof lspci
    md5sum nm nproc objdump otool pgrep pidof printenv printf ps pwd readelf readlink realpath rev rocminfo
    seq sha1sum sha256sum shasum sinfo sleep squeue stat sw_vers system_profiler systeminfo tail tasklist test
    tr true tty uname uptime ver vm_stat wc where whereis which who whoami
"""
_TOOLS = re.compile(
    r"(.*-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|icpx|nvcc|hipcc|ptxas|ld|cmake|git|git-lfs|ffmpeg|ffprobe"
    r"|dot|java|conda|pip|mpirun)[-\d.]*"
)
_TOOLS_TELL = re.compile(r"(-version|-v|-V|version|-dump(full)?version|-dumpmachine|--?print-\S+| )+")
_DECODING = r"-(nostdin|hide_banner|[av]n|y|(i|f|ac|ar|[av]codec|threads|loglevel|v|ss|t|pix_fmt) \S+)"
_LISTS_PACKAGES = r"(freeze|list|show)(?!.* --(outdated|uptodate|log))( .*)?"

# For programs that can also change things, the arguments (joined by spaces) with which they do not.
_ONLY_WITH = {
    "awk": r"(?!.*(system|getline|-[fiop]|print.*[>|]|\|.*print)).*",
    "command": r"-v \S+",
    "conda": r"(list|info|env (list|export))( (--(json|export|explicit|envs|base|no-builds)|-e|-n \S+))*",
    "date": r"(-u ?)?(\+.*)?",
    "dmesg": r"(-[aT])?",
    "dpkg": r"(-l|-s|--list|--print-architecture)( [^-]\S*)*",
    "env": r"",
    "ffmpeg": rf"({_DECODING} )+(-|pipe:1?)",
    "ffprobe": r"(?!(.* )?-(o|report)\b).*",
    "file": r"(-b )?[^-].*",
    "find": r"(?!.*-(delete|exec|ok|fprint|fls)).*",
    "hipconfig": r"--\w+",
    "hostname": r"(-[fiIs]|--fqdn)?",
    "ifconfig": r"(-a|\w+)?",
    "ip": r"(-\w+ )*(a|addr|address|link|route)( (show|list|get).*)?",
    "ldconfig": r"-p",
    "mount": r"",
    "numactl": r"-H|-s|--hardware|--show",
    "nvidia-smi": r"topo -m|((-[Lqx]|--list-gpus|(--(query|format|id|display)\S*|-[di])( \w\S*)?)( |$))*",
    "pip": _LISTS_PACKAGES,
    "python": rf"-V|-m ?pip ({_LISTS_PACKAGES}|--version|-V)",
    "rocm-smi": r"(--(show\w+|json|csv) ?)*",
    "scontrol": r"show .*",
    "sed": r"(-[nEre] )*(s(\W)((?!\3).)*\3((?!\3).)*\3[gip]*|[\d,$]+[pdq]|/[^/]*/[pd])( [\w./-]+)*",
    "sort": r"(-[ghnruV]+ ?|-[kt] ?\S+ ?)*",
    "stty": r"size",
    "sysctl": r"(-[an] ?)?[a-z][\w. ]*|-a",
    "top": r"-b ?-?n ?1",
    "tput": r"cols|lines|colors",
    "uniq": r"(-[cdu])?",
    "uv": rf"pip {_LISTS_PACKAGES}",
}

_GIT_READS = """
    blame cat-file check-ignore describe diff diff-files diff-index diff-tree for-each-ref log ls-files
    ls-tree merge-base name-rev rev-list rev-parse shortlog show show-ref status version
"""
_GIT_ONLY_WITH = {
    "branch": r"((--show-current|--list|--contains( \S+)?|--no-color|-a|-r|-vv?)( |$))*",
    "config": r"(--(global|local) )?(--get\S* \S+|--list|-l|[\w.]+\.\w+)",
    "remote": r"(-v|get-url \S+)?",
    "stash": r"list",
    "submodule": r"(status( --recursive)?)?",
    "symbolic-ref": r"((-q|--short) )*HEAD",
    "tag": r"(-l|--list|--(points-at|contains) \S+)?",
}

# These show, send or archive what there is, or tune the machine.
_DISPENSABLE = """
    chgrp chmod chown gpustat mail mailx notify-send nvidia-smi open renice sendmail sync tensorboard ulimit
    wandb watch xdg-open zip
"""
_TO_ELSEWHERE = r".* [\w@.-]{2,}:\S*( --?\S+)*"
_DISPENSABLE_WITH = {
    "aws": _TO_ELSEWHERE,
    "curl": r"(.* )?(-[dFT]|--(data|form|json|upload-file)|-X ?P).*",
    "git": r"(add|commit|push|tag)\b.*",
    "gsutil": _TO_ELSEWHERE,
    "pip": r"install .*",  # what is missing will say so when it is imported
    "python": r"-m ?(pip install|tensorboard\S*) .*",
    "rclone": _TO_ELSEWHERE,
    "rsync": rf"{_TO_ELSEWHERE}|(.* )?\./? \S+",
    "scp": _TO_ELSEWHERE,
    "tar": r"(-?[vzjJ]*c|(.* )?(-[vzjJ]*c|--create)).*",
}


def program_name(word: str) -> str:
    name = os.path.basename(word).removesuffix(".exe")
    return name.rstrip("0123456789.") if name.startswith(("python", "pip")) else name


def split_git(arguments: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Git's own options, then its command with that command's arguments."""
    start = 0
    while start < len(arguments) and re.match(
        r"-[Cc]$|--(no-pager|no-optional|git-dir|work-tree)", arguments[start]
    ):
        start += 2 if arguments[start] in ("-C", "-c", "--git-dir", "--work-tree") else 1
    return arguments[:start], arguments[start:]


def only_looks(words: Sequence[str]) -> bool:
    name, arguments = program_name(words[0]), " ".join(words[1:])
    folder = os.path.dirname(words[0])
    if folder and not os.path.isabs(folder):  # the project's own, whatever its name
        return False
    if name in _ANY_ARGUMENTS.split():
        return not folder or folder.lower().endswith(("bin", "system32"))
    if _TOOLS.fullmatch(name) and _TOOLS_TELL.fullmatch(arguments):
        return True
    if arguments in ("--version", "--help"):
        return bool(name in _ONLY_WITH or _TOOLS.fullmatch(name)) or _is_compiled(words[0])
    if name == "git":
        name, *rest = split_git(words[1:])[1] or [""]
        if name in _GIT_READS.split():
            return not any(word.startswith("--output") for word in rest)
        return _matches(_GIT_ONLY_WITH, name, " ".join(rest))
    if name == "sed" and any(re.match(r"-\w*i|--in", word) for word in words[1:]):
        return False
    return _matches(_ONLY_WITH, name, arguments)


def is_dispensable(words: Sequence[str]) -> bool:
    name = program_name(words[0])
    arguments = split_git(words[1:])[1] if name == "git" else words[1:]
    return name in _DISPENSABLE.split() or _matches(_DISPENSABLE_WITH, name, " ".join(arguments))


def _matches(table: dict[str, str], name: str, arguments: str) -> bool:
    return name in table and bool(re.fullmatch(table[name], arguments, re.DOTALL))


def _is_compiled(word: str) -> bool:
    """Installed programs heed `--version`. Somebody's script may ignore it, and do its work."""
    location = shutil.which(word)
    if not location or os.path.realpath(location).startswith(os.path.join(os.getcwd(), "")):
        return False
    with suppress(OSError), open(location, "rb") as program:
        return program.read(4).startswith((b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"))
    return False
