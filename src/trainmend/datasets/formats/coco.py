"""COCO JSON, read as a stream. Its three arrays come in any order."""

import re
from typing import Any

from trainmend.datasets.files.disk import suffix
from trainmend.datasets.files.elements import BrokenJsonError, Element, Elements
from trainmend.datasets.files.locating import spread
from trainmend.datasets.files.names import split_of_file
from trainmend.datasets.files.text import first_lines, open_text
from trainmend.datasets.findings import ANNOTATIONS, of_annotation, quote
from trainmend.datasets.formats.labels import named_class, whole_number
from trainmend.datasets.model import Box, Class, Classes, Label, Part, Place, Sample
from trainmend.datasets.reading import Reading
from trainmend.language import Text

IMAGES, CATEGORIES = "images", "categories"

_SIGN = re.compile(r'"(images|annotations)"\s*:\s*\[\s*[{\]]')
_OTHER_TASKS = ("caption", "segments_info", "segmentation", "keypoints")

BROKEN = Text("not valid JSON: {reason}", "不是有效的 JSON：{reason}")
_LACKS = Text('has no "{key}" array', '缺少 "{key}" 数组')
_NO_OBJECT = Text('an element of "{array}" is not an object: {value}', '"{array}" 中有元素不是对象：{value}')
_BAD_FIELD = Text('"{key}" is missing or wrong: {value}', '"{key}" 缺失或有误：{value}')
_BAD_POLYGON = Text("a polygon has an odd number of coordinates", "多边形的坐标个数是奇数")
_REPEATED = Text('the id {id} is already used in "{array}"', 'id {id} 在 "{array}" 中已经用过')
_NO_IMAGE = Text('no entry of "images" has the id {id}', '"images" 中没有 id 为 {id} 的条目')
_OTHER_TYPE = Text(
    "its image_id is {id}, and the image's id {other}: one is text, and one a number",
    "它的 image_id 是 {id}，图片的 id 却是 {other}：一个是文本，一个是数字",
)
_MASK_SIZE = Text(
    "its run-length mask is {mask}, and the image {image}", "其 RLE 掩码的尺寸是 {mask}，而图片是 {image}"
)


def is_coco(path: str) -> bool:
    head = "".join(first_lines(path, 200_000))
    return (head.startswith("{") or (suffix(path) == ".json" and not head.startswith("["))) and bool(
        _SIGN.search(head)
    )


def read(reading: Reading, path: str) -> Part:
    return _File(reading, path).read()


def _id(value: object) -> Label | None:
    if isinstance(value, (int, str)):
        return value
    return int(value) if isinstance(value, float) and value.is_integer() else None


def _in_the_other_type(name: Label) -> Label:
    number = None if isinstance(name, int) else whole_number(name)
    return str(name) if number is None else number


class _File:
    def __init__(self, reading: Reading, path: str) -> None:
        self.reading, self.findings = reading, reading.findings
        self.part = Part(path, split_of_file(path), "json", notation="corner-and-size")
        self.images: list[Sample] = []
        self.by_id: dict[Label, Sample] = {}  # with stand-ins, which have no line, for images not met yet
        self.ids: set[Label] = set()
        self.labels: dict[Label, Label] = {}  # one object for each, in place of millions
        self.sizes: dict[tuple[float, float], tuple[float, float]] = {}  # likewise
        self.categories: dict[Label, Class] = {}
        self.groups: set[str] = set()
        self.boxless: list[tuple[Box, bool]] = []  # and whether each has something in a box's place
        self.masks: list[tuple[Box, tuple[object, ...]]] = []  # run-length ones that may be of another size

    def read(self) -> Part:
        readers = {IMAGES: self._image, ANNOTATIONS: self._annotation, CATEGORIES: self._category}
        with open_text(self.part.path) as file:
            elements = Elements(file)
            try:
                for element in elements:
                    if element.key not in readers:
                        continue
                    if element.key == ANNOTATIONS:
                        self.part.owners.append(None)
                    if isinstance(element.value, dict):
                        readers[element.key](element, element.value)
                    else:
                        message = _NO_OBJECT.fill(array=element.key, value=quote(element.value))
                        self._refuse("malformed", element, message)
            except BrokenJsonError as error:
                self.findings.add(
                    "malformed", Place(self.part.path, error.line), BROKEN.fill(reason=error.reason)
                )
                self.part.is_whole = False
        self.ids.clear()
        self.by_id = self._strangers()
        self._find_images()
        if self.part.is_whole:
            self._join(elements.keys)
        is_unlabelled = self.part.split == "test" and not self.part.owners
        if is_unlabelled or not self.part.is_whole:
            for sample in self.images:
                sample.targets = None
        return self.part

    def _image(self, element: Element, fields: dict[str, Any]) -> None:
        address = str(fields.get("coco_url", ""))  # all that LVIS gives
        name = fields.get("file_name") or "/".join(address.split("/")[-2:])
        identifier, width, height = _id(fields.get("id")), fields.get("width"), fields.get("height")
        sample = Sample(self.part.path, targets=0)
        if identifier is None:
            self._bad_field(element, "id", sample)
        elif (sample := self._sample(identifier)).line is not None:
            sample = Sample(self.part.path)
            self._refuse("repeated-id", element, _REPEATED.fill(id=quote(identifier), array=IMAGES), sample)
        sample.line, sample.key = element.line, element.position
        self.images.append(sample)
        if name and isinstance(name, str):
            sample.image = name
        else:
            self._bad_field(element, "file_name", sample)
        try:
            if width is not None or height is not None:
                size = float(width), float(height)  # type: ignore[arg-type]
                sample.size = self.sizes.setdefault(size, size)
        except (TypeError, ValueError, OverflowError):
            self._bad_field(element, "height" if isinstance(width, int | float) else "width", sample)

    def _annotation(self, element: Element, fields: dict[str, Any]) -> None:
        name, image = _id(fields.get("id")), _id(fields.get("image_id"))
        label = _id(fields.get("category_id"))
        if image is None:
            return self._bad_field(element, "image_id")
        sample, numbers = self._sample(image), fields.get("bbox")
        self.part.owners[-1] = sample
        if not fields.get("iscrowd"):  # loaders leave crowds out
            sample.targets = (sample.targets or 0) + 1
        if name in self.ids:
            self._refuse("repeated-id", element, _REPEATED.fill(id=quote(name), array=ANNOTATIONS))
        elif name is not None:
            self.ids.add(name)
        if numbers is None or numbers == []:
            box = Box(sample, "", (0, 0, 0, 0), element.line, element.position, name)
            return self.boxless.append((box, any(map(fields.get, _OTHER_TASKS))))
        if label is None:
            return self._bad_field(element, "category_id")
        try:
            x, y, width, height = numbers
            numbers = x + 0.0, y + 0.0, width + 0.0, height + 0.0
        except (TypeError, ValueError, OverflowError):
            return self._bad_field(element, "bbox")
        box = Box(sample, self.labels.setdefault(label, label), numbers, element.line, element.position, name)
        self.part.boxes.add(box)
        return self._outline(element, box, fields.get("segmentation"))

    def _outline(self, element: Element, box: Box, outline: object) -> None:
        if isinstance(outline, list):
            if any(isinstance(polygon, list) and len(polygon) % 2 for polygon in outline):
                self._refuse("malformed", element, _BAD_POLYGON)
            return
        size = outline.get("size") if isinstance(outline, dict) else None
        if isinstance(size, list) and tuple(size[::-1]) != box.sample.size:
            self.masks.append((box, tuple(size[::-1])))

    def _category(self, element: Element, fields: dict[str, Any]) -> None:
        label, name = _id(fields.get("id")), str(fields.get("name", ""))
        if label is None:
            self._bad_field(element, "id")
        elif label in self.categories:
            self._refuse("repeated-id", element, _REPEATED.fill(id=quote(label), array=CATEGORIES))
        else:
            self.categories[label] = named_class(name, Place(self.part.path, element.line))
            if (group := str(fields.get("supercategory"))) != name:
                self.groups.add(group)

    def _sample(self, identifier: Label) -> Sample:
        if (sample := self.by_id.get(identifier)) is None:
            sample = self.by_id[identifier] = Sample(self.part.path, targets=0)
        return sample

    def _strangers(self) -> dict[Label, Sample]:
        """The ids that no image has, and those that they may have been meant for. The rest are done with."""
        unknown = [name for name, sample in self.by_id.items() if sample.line is None]
        names = [*unknown, *map(_in_the_other_type, unknown)]
        return {name: self.by_id[name] for name in names if name in self.by_id}

    def _find_images(self) -> None:
        probes = [[sample.image] for sample in spread(self.images) if sample.image]
        locator = self.reading.locator(self.part, probes)
        for sample in self.images:
            sample.image = sample.image and locator.path(sample.image)
            self.reading.add(self.part, sample)

    def _join(self, keys: list[str]) -> None:
        part, findings = self.part, self.findings
        needed = [IMAGES, *([CATEGORIES] if part.boxes.samples else [])]
        for key in needed:
            if key not in keys:
                findings.add("malformed", Place(part.path), _LACKS.fill(key=key))
                part.is_whole = False
        if not part.is_whole:
            return
        # Roboflow lists the classes' parent as a class.
        classes = {
            label: named._replace(is_optional=named.is_optional or named.name in self.groups)
            for label, named in self.categories.items()
        }
        part.classes = (
            Classes(classes, f"{part.path} ({CATEGORIES})", is_indexed=False) if part.boxes.samples else None
        )
        if unknown := {sample: name for name, sample in self.by_id.items() if sample.line is None}:
            for boxes in (part.boxes, (box for box, _ in self.boxless)):
                for box in boxes:
                    if box.sample in unknown:
                        findings.add_for_box("no-image", part, box, self._no_image(unknown[box.sample]))
        for box, has_more in self.boxless:
            if part.boxes.samples or not has_more:
                findings.add_for_box("malformed", part, box, _BAD_FIELD.fill(key="bbox", value=None))
        for box, size in self.masks:
            if box.sample.size and size != box.sample.size:
                image = "{:g} x {:g}".format(*box.sample.size)
                mask = " x ".join(map(quote, size))
                findings.add_for_box("mask-size", part, box, _MASK_SIZE.fill(mask=mask, image=image))

    def _no_image(self, name: Label) -> Text:
        other = _in_the_other_type(name)
        is_known = other in self.by_id and self.by_id[other].line is not None
        return (_OTHER_TYPE if is_known else _NO_IMAGE).fill(id=quote(name), other=quote(other))

    def _bad_field(self, element: Element, key: str, sample: Sample | None = None) -> None:
        self._refuse(
            "malformed", element, _BAD_FIELD.fill(key=key, value=quote(element.value.get(key))), sample
        )

    def _refuse(self, kind: str, element: Element, message: Text, sample: Sample | None = None) -> None:
        if element.key == ANNOTATIONS and isinstance(element.value, dict):
            message = of_annotation(element.value.get("id"), message)
        self.findings.add(kind, Place(self.part.path, element.line), message, sample)
        self.part.drop(element.key, element.position)
