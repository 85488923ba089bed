"""The names that jobs give to their data: in a log, on a command line, or on a data set object."""

import re
from collections.abc import Iterator, Sequence

from trainmend.observed import Role

# The files that `check` reads.
IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
LISTS = (".txt", ".list", ".lst", ".json", ".jsonl", ".csv", ".tsv", ".yaml", ".yml")

NOT_DATA = (
    r"(?<![a-z])(?:out(?:put)?s?|logs?|runs|results?|lib)(?![a-z])|save|ckpt|checkpoint|model|weight"
    r"|pretrain|tokenizer|vocab|config|cfg|resume|label_?(?:list|map)|names"
)
# The first that fits a name decides.
_ROLES: tuple[tuple[str, Role | None], ...] = (
    (r"(?:^|_)(?:(?:num|n|nb)_?(?:class(?:es)?|labels)|class_(?:num|dim)|nc)$", "classes"),
    (r"^(?:(?:per_device_)?train_)?batch(?:_?size)?$", "batch-size"),
    (f"cache|{NOT_DATA}", None),
    (r"(?:^|_)(?:images?|imgs?)(?:_?(?:root|dir|folder|path|prefix))?$", "images"),
    (r"data|train|val|ann|root|list|csv|json|label_(?:file|path)", "data"),
)
_ANY_PATH = r"dir|folder|path|file"


def role_of(name: str, *, on_a_data_set: bool = False) -> Role | None:
    """What a setting such as `--data-dir` or `Arch.class_num` holds, going by its name."""
    name = name.rpartition(".")[2].lower().replace("-", "_").strip("_")
    roles = (*_ROLES, (_ANY_PATH, "data")) if on_a_data_set else _ROLES
    return next((role for pattern, role in roles if re.search(pattern, name)), None)


def options_in(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each name and value in a command: `--name value`, `--name=value`, `name=value`, or with no name."""
    for before, word in zip(("", *words), words, strict=False):
        if setting := re.fullmatch(r"([\w.-]+)=(.*)", word):
            yield setting[1], setting[2]
        elif not word.startswith("-"):
            yield before if before.startswith("-") and before != "--" and "=" not in before else "", word


def suffix_of(path: str) -> str:
    """In lower case. A folder called v1.0 has none."""
    found = re.search(r"(?<![/\\.])\.[a-z][a-z\d]{0,11}$", path.lower())
    return found[0] if found else ""
