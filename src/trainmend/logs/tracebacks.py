"""Rebuilds Python stacks from a log, with or without its newlines, one rank apart from another."""

import re
from dataclasses import dataclass, field

from trainmend.facts import Frame, Raised, Source, Stack
from trainmend.logs.cleaning import RANK_TAG, split_prefix
from trainmend.logs.frames import assigns_targets, make_frame, phase_of
from trainmend.logs.pages import Page

_HEADER = "most recent call last)"
_DUMP_HEADER = "most recent call first)"  # faulthandler
_FRAME = '", line '
_LINKS = ("During handling of the above exception", "The above exception was the direct cause")
_BARE = ("Error: ", "Exception: ")
ANCHORS = (_HEADER, _DUMP_HEADER, _FRAME, *_LINKS, *_BARE)

_PATH = re.compile(r'(?:File "([^"\n]{1,400})|(?<![^\s"])([^\s"]{1,400}\.py))$')
# Markdown eats "<module>", which leaves the source line where the function's name was: "in main()".
_PLACE = re.compile(r'", line (\d{1,7})(?:,? in (<\w{1,20}>|[\w.]{1,100}(?![\w.(]))?)?\*?')
_NAME = r"(?:[A-Za-z_]\w{0,40}\.){0,8}"
_OWN_LINE = re.compile(
    rf"({_NAME}_?[A-Z]\w{{0,60}}[a-z]\w{{0,60}}|(?:\w{{1,40}}\.){{1,8}}\w*error)(?::(?: |$)|$)"
)
_IN_TEXT = re.compile(
    rf"(?<![^\s])(?<!except )(?<!raise )({_NAME}(?:\w{{0,60}}(?:Error|Exception)|EnforceNotMet)(?=:|\s*$)"
    r"|KeyboardInterrupt|StopIteration)(?::|\b)"
)
_UNFAMILIAR_IN_TEXT = re.compile(rf"(?<=[)\]^] )({_NAME}(?:[A-Z][a-z]{{1,20}}){{2,6}}): ")
_BARE_NAME = re.compile(rf"\s*({_NAME}[A-Z]\w{{1,60}}(?:Error|Exception)): ")
_A_METRIC = re.compile(r" *\d+\.\d")  # MeanAbsoluteError: 0.21
_NEXT_STACK = re.compile(
    r'File "[^"\n]{1,400}", line |Traceback \(most|Thread 0x|Current thread 0x|Extension modules:'
)
_AT_SHUTDOWN = re.compile(r"(?:Exception ignored|Error in atexit)[^\n]*\s[^\n]{0,60}Traceback \($")
_THREAD_ENTRIES = ("_bootstrap_inner", "_bootstrap")  # threading, multiprocessing
_SAME_ERROR = 6000  # characters: further apart than this, two stacks are two errors
_KEPT_STACKS = 100  # at each end of the log
_KEPT_FRAMES = 100  # at each end of a stack


@dataclass
class _OpenStack:
    start: Source
    end: int
    continues: bool = False
    innermost_first: bool = False
    ignored: bool = False
    frames: list[Frame] = field(default_factory=list)


class StackReader:
    """Is shown each of `ANCHORS` in the order of the log."""

    def __init__(self) -> None:
        self._open: dict[int | None, _OpenStack] = {}
        self._last_end: dict[int | None, int] = {}
        self._linked: set[int | None] = set()
        self._stacks: list[Stack] = []

    def read(self, page: Page, position: int, anchor: str) -> None:
        if anchor == _FRAME:
            self._read_frame(page, position)
        elif anchor in _BARE:
            self._read_bare_exception(page, position)
        elif anchor in _LINKS:
            self._linked.add(page.rank(position))
        else:
            self._read_header(page, position, is_dump=anchor == _DUMP_HEADER)

    def finish(self) -> list[Stack]:
        for rank in list(self._open):
            self._close(rank)
        return sorted(self._stacks, key=lambda stack: stack.start.offset)

    def _read_header(self, page: Page, position: int, is_dump: bool) -> None:
        source = page.source(position)
        self._close(source.rank)
        title = page.text[max(0, position - 45) : position]
        continues = source.rank in self._linked or title.endswith(("Original Traceback (", "defined at ("))
        self._linked.discard(source.rank)
        bystander = (
            "Thread 0x" in title if is_dump else _AT_SHUTDOWN.search(page.text, position - 300, position)
        )
        self._open[source.rank] = _OpenStack(
            source, source.offset, continues, is_dump, ignored=bool(bystander)
        )

    def _read_frame(self, page: Page, position: int) -> None:
        path = _PATH.search(page.text, max(page.line_start(position), position - 410), position)
        place = _PLACE.match(page.text, position)
        if not path or not place:
            return
        source = page.source(position)
        stack = self._open.get(source.rank)
        if stack is None or source.offset - stack.end > _SAME_ERROR:
            # Frames with no header are a paste that lost its start, or part of the last exception's message.
            self._close(source.rank)
            stack = self._open[source.rank] = _OpenStack(source, source.offset, self._follows_a_stack(source))
        code, raised = _read_tail(page, place.end(), source.rank)
        stack.frames.append(make_frame(path[1] or path[2], int(place[1]), place[2] or "", code, source))
        del stack.frames[_KEPT_FRAMES:-_KEPT_FRAMES]
        stack.end = source.offset
        if raised and not stack.innermost_first:
            self._close(source.rank, raised)

    def _read_bare_exception(self, page: Page, position: int) -> None:
        start, stop = page.record(position)
        _, record = split_prefix(page.text[start:stop])
        name = _BARE_NAME.match(record)
        if not name or stop - len(record) + name.end() < position:
            return
        source = page.source(position)
        if source.offset < self._last_end.get(source.rank, -1000) + 400:
            return  # the last frame has already led to it
        if source.rank not in self._open:
            if _A_METRIC.match(record, name.end()):
                return
            self._open[source.rank] = _OpenStack(source, source.offset, self._follows_a_stack(source, 1000))
        self._close(source.rank, Raised(name[1], record[name.end() :].strip()[:300], source))

    def _follows_a_stack(self, source: Source, within: int = _SAME_ERROR) -> bool:
        return source.rank in self._last_end and source.offset - self._last_end[source.rank] < within

    def _close(self, rank: int | None, raised: Raised | None = None) -> None:
        stack = self._open.pop(rank, None)
        if stack is None or not (stack.frames or raised):
            return
        end = self._last_end[rank] = raised.source.offset if raised else stack.end
        if stack.ignored:
            return
        frames = stack.frames
        # Paddle 1 lists the lines that defined an operator from the inside out.
        if stack.innermost_first or (frames and frames[0].function == "append_op"):
            frames.reverse()
        self._stacks.append(
            Stack(
                stack.start,
                end,
                tuple(frames),
                raised,
                stack.continues,
                in_side_thread=any(frame.function in _THREAD_ENTRIES for frame in frames),
                phase=phase_of(frames),
                assigning_targets=assigns_targets(frames),
            )
        )
        del self._stacks[_KEPT_STACKS:-_KEPT_STACKS]


def _read_tail(page: Page, position: int, rank: int | None) -> tuple[str, Raised | None]:
    """What follows a frame: its source line, and the exception if this frame is the stack's last."""
    code = ""
    lines = [line for line in _lines_of_rank(page, position, rank) if line[1].strip() or line[0] == position]
    for index, (start, line) in enumerate(lines[:12]):
        following = _NEXT_STACK.search(line)
        line = line[: following.start()] if following else line
        if index == 0:  # anything on the frame's own line means that newlines were lost
            name = _IN_TEXT.search(line) or _UNFAMILIAR_IN_TEXT.search(line)
        else:
            name = _OWN_LINE.match(line) or _IN_TEXT.match(line, len(line) - len(line.lstrip()))
        code = code or RANK_TAG.sub("", line[: name.start()] if name else line).strip(" \t^~")[:200]
        if name:
            at = start + name.start()
            message = page.text[start + name.end() : page.record(at)[1]]
            return code, Raised(name[1], message.strip()[:300], page.source(at))
        if following or (index > 1 and not line.startswith((" ", "\t", "^", "~"))):
            break
    return code, None


def _lines_of_rank(page: Page, position: int, rank: int | None) -> list[tuple[int, str]]:
    """The lines from `position` on that this rank printed, less their prefixes, and where each starts."""
    first, *rest = page.text[position : position + 3000].replace("\r", "\n").split("\n", 60)[:60]
    lines = [(position, first)]
    end = position + len(first)
    for line in rest:
        end += 1 + len(line)
        line_rank, text = split_prefix(line)
        if line_rank in (rank, None):
            lines.append((end - len(text), text))
            if _NEXT_STACK.search(text):
                break
    return lines
