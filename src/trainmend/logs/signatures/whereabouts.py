"""Where the job's data is, and how many classes it has: in a command line, or a dump of its settings."""

from trainmend.facts import Kind
from trainmend.logs.signatures.signature import Signature

_PATHS = (
    *(f"{what}_{form}" for what in ("data", "dataset", "train", "val") for form in ("dir", "root", "path")),
    *(f"{what}_{form}" for what in ("image", "images", "img") for form in ("dir", "root", "folder")),
    *("data_folder", "datadir", "dataroot", "train_data", "img_prefix", "train_file", "train_csv"),
    *("train_json", "train_list", "val_list", "file_list", "list_file", "label_file", "label_path"),
    *("ann_file", "anno_file", "anno_path", "annotation_file", "annotation_path"),
)
_COUNTS = ("num_classes", "num_class", "n_classes", "nb_classes", "class_num", "class_dim", "num_labels")

_NAME = (r"(?P<name>[A-Za-z][\w-]{0,30})",)
_BARE = r"""[^\s'"`,;()\[\]{}<>|]"""
_QUOTED = r"""(?:\[|\w{0,9}Path\(|r)?(?P<quote>['"])(?P<quoted>(?:(?!(?P=quote)).){1,300})(?P=quote)"""
_IS_A_PATH = rf"(?={_BARE}{{0,300}}(?:[/\\]|\.(?:txt|list|jsonl?|[ct]sv|ya?ml)\b))"
_VALUE = rf"""(?!None\b|null\b|-|[A-Z_]{{1,30}}(?!{_BARE}))(?P<value>{_BARE}{{1,300}})(?![^\s,;)\]}}])"""
# In a line of code a bare word is a variable, so it counts only after a flag or in a table.
_ASSIGNED = rf"""['"]? {{0,30}}[:=] {{0,3}}(?:{_QUOTED}(?! ?[+%])|{_IS_A_PATH}{_VALUE})"""
_AN_EXAMPLE = r"i\.e\.|e\.g\.|[Ff]or example|usage:"


def _spellings(names: tuple[str, ...]) -> list[str]:
    return sorted({spelling for name in names for spelling in (name, name.replace("_", "-"))})


def _named(name: str, *anchors: str, then: str, before: str = "") -> Signature:
    return Signature(
        name, Kind.DATA_NAMED, *anchors, before=before, then=then, figures=_NAME, unless=_AN_EXAMPLE
    )


SIGNATURES = (
    _named(
        "data-option",
        *("--data", "--train", "--val", "--im", "--ann", "--root", "--list", "--file", "--label"),
        then=r"(?:(?<=--data)|(?<=--root)|[\w-]{0,20}(?:dir|root|path|folder|file|list|csv|json)"
        rf"|[\w-]{{0,20}}(?=[ =]['\"]?{_IS_A_PATH}))[ =](?:{_QUOTED}|{_VALUE})",
    ),
    _named("data-setting", *_PATHS, then=_ASSIGNED),
    _named("data-in-a-table", *_PATHS, then=rf" {{1,30}}: (?!\d{{4}}-){_VALUE}", before=r"(?:^|\s)"),
    _named(
        "data-alone",
        "data=",
        "'data':",
        "data: ",
        before=r"(?<![\w.])",
        then=rf" ?(?:{_QUOTED}|{_IS_A_PATH}{_VALUE})",
    ),
    Signature(
        "data-prefix", Kind.DATA_NAMED, "data_prefix=dict(img=", then=_QUOTED, says={"name": "img_prefix"}
    ),
    Signature(
        "data-list-read",
        Kind.DATA_NAMED,
        *("indexs of datasets:", "indexes of datasets:", " samples in file "),
        then=rf" ?(?:{_QUOTED}|{_IS_A_PATH}{_VALUE})",
        says={"name": "list"},
    ),
    Signature(
        "data-scanned",
        Kind.DATA_NAMED,
        *("train: Scanning ", "val: Scanning "),
        then=r"'?(?P<value>[^']{1,300}?)(?:\.cache|\.\.\.|')",
        says={"name": "images"},
    ),
    _named(
        "class-count",
        *_spellings(_COUNTS),
        then=r"""['"]? {0,30}[:= ] {0,3}(?P<value>[1-9]\d{0,6})(?![\w.])""",
    ),
    Signature(
        "class-count-overridden",
        Kind.DATA_NAMED,
        *(" with nc=", "exceeds nc=", "exceeds dataset class count "),
        then=r"(?P<value>[1-9]\d{0,6})\b",
        says={"name": "nc"},
    ),
)
