"""Labels against the classes: those that the user gave, that a file names, or that the labels imply."""

from collections import Counter
from collections.abc import Callable
from itertools import count as count_up
from itertools import pairwise

from trainmend.datasets.findings import Findings, quote
from trainmend.datasets.model import Classes, Dataset, Label, Part, Place, Sample
from trainmend.language import Text

Verdict = tuple[str, Text]  # a kind of finding, and its message

_VOID = frozenset({255, 65535, -1, -100})  # a mask's pixels that no loss counts
_FEW = 10

_OUT_OF_RANGE = Text(
    "the label {label} is outside 0..{last} ({source})", "标签 {label} 不在 0..{last} 之内（{source}）"
)
_NOT_USED = Text("nothing could be held to --classes", "没有可以用 --classes 检查的标签")
_NEGATIVE = Text("the label {label} is negative", "标签 {label} 是负数")
_STRAY = Text(
    "the label {label} is far from the others, which are 0..{last}; give --classes if it is a class",
    "标签 {label} 与其余标签（0..{last}）相差很远；如果它确实是一个类别，请指定 --classes",
)
_FROM_ONE = Text(
    "the label is {label}: they run from 1 to {label} and none is 0, where a model takes 0..{last}",
    "标签是 {label}：所有标签从 1 到 {label}，没有 0，而模型接受的是 0..{last}",
)
_UNKNOWN = Text("the class {label} is not among those of {source}", "类别 {label} 不在 {source} 的类别之中")
_RENUMBERED = Text(
    "the class {name} has the id {label} here, and {other} in {source}",
    "类别 {name} 在这里的 id 是 {label}，在 {source} 中却是 {other}",
)
_ONE_TOO_MANY = Text(
    "the class {label} has no place: the data has {found} classes, and --classes is {count}",
    "类别 {label} 没有对应的输出：数据中有 {found} 个类别，而 --classes 是 {count}",
)
_UNUSED = Text("the class {name} has no training samples", "类别 {name} 没有训练样本")
_UNUSED_RUN = Text(
    "the classes {first} to {last} have no training samples", "类别 {first} 到 {last} 没有训练样本"
)


def judge(dataset: Dataset, findings: Findings, told: int | None) -> int | None:
    """Returns the number of classes, if there are labels."""
    tally = _Tally(dataset)
    if not tally.parts:
        is_read = all(part.is_whole and part.samples for part in dataset.parts)
        if told and is_read and not findings.has("no-labels"):
            findings.add("no-labels", Place(dataset.path), _NOT_USED)
        return None
    classes = next((part.classes for part in [*dataset.training, *tally.parts] if part.classes), None)
    are_indices = all(isinstance(label, int) for label in tally.total) and (not classes or classes.is_indexed)
    if not are_indices:
        if classes:
            _compare_ids(tally, findings, classes)
        return _judge_names(tally, findings, told, classes)
    count = told or (len(classes.by_label) if classes else None)
    if tally.of_masks and count == 1:  # one output, for foreground against background
        count = 2
    return _judge_indices(
        tally, findings, count, "--classes" if told or not classes else classes.source, classes
    )


class _Tally:
    def __init__(self, dataset: Dataset) -> None:
        self.of_masks = dataset.format == "masks"
        self.parts: dict[Part, Counter[Label]] = {}
        for part in dataset.parts:
            counts = Counter(part.boxes.labels if part.is_whole else ())  # its classes were never reached
            counts.update(label for sample in part.samples for label in self.labels_of(sample))
            if counts and not (part.split == "test" and counts.keys() == {-1}):  # its answers are withheld
                self.parts[part] = counts
        self.total = sum(self.parts.values(), Counter[Label]())
        self.training = [part for part in dataset.training if part in self.parts]
        self.trained = {label for part in self.training for label in self.parts[part]}

    def labels_of(self, sample: Sample) -> tuple[Label, ...]:
        if self.of_masks and sample.mask_picture:
            return tuple(value for value in sample.mask_picture.values or () if value not in _VOID)
        return () if sample.label is None else (sample.label,)

    def report(self, findings: Findings, verdict: Callable[[Part, Label], Verdict | None]) -> None:
        """Dropping the last class would not mend labels that count from 1, so those samples stay."""
        for part, counts in self.parts.items():
            if not (bad := {label: found for label in counts if (found := verdict(part, label))}):
                continue
            for sample in part.samples:
                for label in [label for label in self.labels_of(sample) if label in bad][-1:]:
                    kind, message = bad[label]
                    place = Place(sample.mask) if sample.mask else sample.place
                    findings.add(kind, place, message, sample, spoils=kind != "counted-from-one")
            for box in part.boxes:
                if box.label in bad:
                    kind, message = bad[box.label]
                    findings.add_for_box(kind, part, box, message, spoils=kind != "counted-from-one")


def _judge_indices(
    tally: _Tally, findings: Findings, count: int | None, source: str, classes: Classes | None
) -> int:
    uses = {label: times for label, times in tally.total.items() if isinstance(label, int)}
    highest = max(uses)
    if count:
        is_from_one = 0 not in uses and 1 in uses and count in uses
    else:
        repeat = len(uses) < sum(uses.values()) or len(uses) <= _FEW  # or else they are row numbers
        is_from_one = min(uses) == 1 and len(uses) == highest > 1 and repeat
    known = count or (highest if is_from_one else None if tally.of_masks else _implied(uses))

    def verdict(_: Part, label: Label) -> Verdict | None:
        assert isinstance(label, int)
        if is_from_one and label == known:
            return "counted-from-one", _FROM_ONE.fill(label=label, last=label - 1)
        if count and not 0 <= label < count:
            return "label-range", _OUT_OF_RANGE.fill(label=label, last=count - 1, source=source)
        if known and label >= known:
            return "label-range", _STRAY.fill(label=label, last=known - 1)
        return ("label-range", _NEGATIVE.fill(label=label)) if label < 0 else None

    tally.report(findings, verdict)
    if not known and 2 * len(uses) <= highest:  # codes, such as 100 to 116, which the job must renumber
        return len(uses)
    is_binary = tally.of_masks and uses.keys() == {0}  # the foreground is 255
    if not is_from_one and not is_binary and (known or not tally.of_masks):
        _report_unused(tally, findings, known or highest + 1, classes)
    return known or (2 if is_binary else len(uses) if tally.of_masks else max(highest, 0) + 1)


def _implied(uses: dict[int, int]) -> int | None:
    """The count, if nearly all labels run from 0 without a gap, and a rare few lie well beyond."""
    dense = next(label for label in count_up() if label not in uses)
    beyond = [times for label, times in uses.items() if label > dense]
    total = sum(uses.values())
    if not dense or not beyond or dense + 1 in uses or 5 * sum(beyond) > total:
        return None
    rarest = min(uses[label] for label in range(dense))
    return dense if max(beyond) <= max(2, total // 100) and max(beyond) < rarest else None


def _report_unused(tally: _Tally, findings: Findings, count: int, classes: Classes | None) -> None:
    if not tally.training or not all(part.is_whole for part in tally.training):
        return
    named = {label: entry for label, entry in (classes.by_label if classes else {}).items() if entry.name}
    for label, (name, place, is_optional) in named.items():
        if isinstance(label, int) and label < count and label not in tally.trained and not is_optional:
            findings.add("empty-class", place, _UNUSED.fill(name=f"{label} ({name})"))
    told_of = sorted(
        label for label in {*tally.trained, *named} if isinstance(label, int) and 0 <= label < count
    )
    for before, after in pairwise([-1, *told_of, count]):
        if after - before > 1:
            first, last = before + 1, after - 1
            message = _UNUSED.fill(name=first) if first == last else _UNUSED_RUN.fill(first=first, last=last)
            findings.add("empty-class", Place(tally.training[0].path), message)


def _compare_ids(tally: _Tally, findings: Findings, trained: Classes) -> None:
    names = Counter(entry.name for entry in trained.by_label.values())
    ids = {entry.name: label for label, entry in trained.by_label.items() if names[entry.name] == 1}
    for own in (part.classes for part in tally.parts if part.classes):
        for label, (name, place, _) in own.by_label.items():
            if ids.get(name, label) != label:
                message = _RENUMBERED.fill(
                    name=quote(name), label=label, other=ids[name], source=trained.source
                )
                findings.add("label-range", place, message)


def _judge_names(tally: _Tally, findings: Findings, told: int | None, classes: Classes | None) -> int:
    def allowed(classes: Classes) -> dict[Label, Label]:
        """From each label that may occur to its class's key. A list of names serves names and numbers."""
        by_key: dict[Label, Label] = {label: label for label in classes.by_label}
        if not classes.is_indexed:
            return by_key
        names = ((entry.name, key) for key, entry in classes.by_label.items())
        return dict([*((str(label), label) for label in by_key), *names])

    own = {part: allowed(part.classes) for part in tally.parts if part.classes}
    if classes:
        used = {
            own[part].get(label) for part, counts in tally.parts.items() if part in own for label in counts
        }
        order = [key for key, entry in classes.by_label.items() if key in used or not entry.is_optional]
        order.sort(key=lambda key: (isinstance(key, str), key))
    else:
        order = [label for label, _ in tally.total.most_common()]
    surplus = set(order[told:]) if told else set()

    def verdict(part: Part, label: Label) -> Verdict | None:
        if part.classes and label not in own[part]:
            return "label-range", _UNKNOWN.fill(label=quote(label), source=part.classes.source)
        if (own[part][label] if part.classes else label) in surplus:
            return "label-range", _ONE_TOO_MANY.fill(label=quote(label), count=told, found=len(order))
        return None

    tally.report(findings, verdict)
    if tally.training and all(part.is_whole for part in tally.training):
        if classes:
            trained = set(map(allowed(classes).get, tally.trained))
            unused = [
                entry
                for key, entry in classes.by_label.items()
                if key not in trained and not entry.is_optional
            ]
            absent = [(entry.name, entry.place) for entry in unused]
        else:
            absent = [
                (str(label), Place(tally.training[0].path)) for label in order if label not in tally.trained
            ]
        for name, place in (
            absent if classes or len(order) * 2 <= tally.total.total() else ()
        ):  # not free text
            findings.add("empty-class", place, _UNUSED.fill(name=quote(name)))
    return len(order)
