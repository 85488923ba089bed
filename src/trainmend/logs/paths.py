"""The file or folder that an error about data names, in whatever words."""

import re
from bisect import bisect_right

from trainmend.facts import Fact, Kind
from trainmend.logs.transcript import Transcript
from trainmend.whereabouts import suffix_of

_ABOUT_A_FILE = frozenset(
    {Kind.PATH_MISSING, Kind.NOTHING_WAS_READ, Kind.FILE_UNDECODABLE, Kind.EMPTY_DATASET}
    | {Kind.ANNOTATION_INVALID, Kind.LABEL_OUT_OF_RANGE, Kind.SAMPLES_DIFFER, Kind.SAMPLE_SKIPPED}
)
_WORD = r"""[^\s'"`()\[\]{}<>,;，。：]"""
_CANDIDATE = (
    r"""(?:(?<!\w)|(?<=\Wb))(?P<quote>['"`])(?P<quoted>(?:(?!: ).){1,300}?)(?P=quote)(?!\w)"""
    rf"|(?<!\S)(?P<spaced>(?:\.?/|[A-Z]:\\)[^\s:]{{1,200}}(?: [^\s:]{{1,99}}){{1,3}}?\.(?i:jpe?g|png|bmp)\b)"
    rf"|(?P<bare>{_WORD}{{1,300}})"
)
_NO_FILE = r"://|\.(?:py|cc?|cpp|cu|h)\b|/(?:job|device):|^image/label|^open/read|^path/integrity"
_FOLDER = (
    r"(?i)^(?:[.~]{1,2}|[a-z]:|/[^/]{1,99})[/\\]{1,2}\w|data.{0,99}[/\\]\w|[/\\](?:train|val|test|images)"
)
_KNOWN_ALONE = r"\.(?:jpe?g|png|txt|jsonl?|csv|ya?ml|xml|np[yz]|wav|h5|pth?|ckpt|(?:mind|tf)record\w{0,9})\b"


def with_its_file(fact: Fact, transcript: Transcript) -> Fact:
    """Adds the detail `file`: the path in the fact's record that is nearest to it."""
    if fact.kind not in _ABOUT_A_FILE:
        return fact
    index = bisect_right(transcript.records, fact.source.offset, key=lambda record: record.offset) - 1
    position = transcript.starts[index] + fact.source.offset - transcript.records[index].offset
    matches = re.compile(_CANDIDATE).finditer(transcript.text, *transcript.surroundings(position))
    for match in sorted(matches, key=lambda match: min(abs(end - position) for end in match.span())):
        path = match["quoted"] or match["spaced"] or match["bare"].rstrip(".:!")
        if _is_a_path(path):
            return fact._replace(details={**fact.details, "file": path})
    return fact


def _is_a_path(text: str) -> bool:
    if "/" not in text and "\\" not in text:
        return bool(suffix_of(text) and re.search(_KNOWN_ALONE, text))
    return not re.search(_NO_FILE, text) and bool(suffix_of(text) or re.search(_FOLDER, text))
