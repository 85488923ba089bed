"""One Pascal VOC annotation file."""

from dataclasses import dataclass, field
from typing import NoReturn
from xml.parsers import expat

from trainmend.datasets.files.text import read_text
from trainmend.datasets.findings import quote
from trainmend.datasets.model import Box, Part, Place, Sample
from trainmend.datasets.reading import Reading
from trainmend.language import Text

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_BROKEN = Text("not valid XML: {reason}", "不是有效的 XML：{reason}")
_ENTITIES = Text(
    "declares XML entities, which can expand without bound; not read", "声明了可能无限展开的 XML 实体，未读取"
)
_BAD_FIELD = Text("<{tag}> is missing or wrong: {value}", "<{tag}> 缺失或有误：{value}")


@dataclass(slots=True)
class Node:
    tag: str
    line: int
    text: str = ""
    children: list["Node"] = field(default_factory=list)

    def find(self, tag: str) -> "Node":
        """An empty node if there is none."""
        return next((child for child in self.children if child.tag == tag), None) or Node(tag, self.line)


class _EntityError(Exception):
    pass


def parse(reading: Reading, sample: Sample) -> Node | None:
    """The sample's annotation file. None, with a finding, if it cannot be read."""
    path = sample.annotation or ""
    parser = expat.ParserCreate("utf-8")  # whatever it declares: expat knows no GBK, and declarations lie
    parser.buffer_text = True
    stack = [Node("", 0)]
    skipped = 0  # blank lines at the top, which expat does not take

    def start(tag: str, _: object) -> None:
        stack[-1].children.append(node := Node(tag, parser.CurrentLineNumber + skipped))
        stack.append(node)

    def add_text(text: str) -> None:
        stack[-1].text += text.strip("\r\n\t")

    def refuse(*_: object) -> NoReturn:
        raise _EntityError

    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: stack.pop()
    parser.CharacterDataHandler, parser.EntityDeclHandler = add_text, refuse
    try:
        text = read_text(path)
        skipped = text.count("\n", 0, len(text) - len(text := text.lstrip()))
        parser.Parse(text.encode(errors="surrogateescape"), True)
    except OSError as error:
        reading.findings.add_unreadable(path, error, sample)
    except _EntityError:
        reading.findings.add("malformed", Place(path, parser.CurrentLineNumber + skipped), _ENTITIES, sample)
    except expat.ExpatError as error:
        message = _BROKEN.fill(reason=expat.ErrorString(error.code))
        reading.findings.add("malformed", Place(path, error.lineno + skipped), message, sample)
    else:
        return stack[0].children[0]
    finally:
        parser.StartElementHandler = None  # it holds the parser, and the collector may be off
    return None


def read_objects(reading: Reading, part: Part, sample: Sample, root: Node) -> None:
    def numbers(holder: Node, *tags: str) -> list[float] | None:
        found = []
        for node in map(holder.find, tags):
            try:
                found.append(float(node.text))
            except ValueError:
                refuse(node)
                return None
        return found

    def refuse(node: Node) -> None:
        message = _BAD_FIELD.fill(tag=node.tag, value=quote(node.text.strip()))
        reading.findings.add("malformed", Place(sample.annotation or "", node.line), message, sample)

    if (size := root.find("size")).children and (sides := numbers(size, "width", "height")):
        sample.size, sample.size_line = (sides[0], sides[1]), size.line
    objects = [node for node in root.children if node.tag == "object"]
    sample.targets = len(objects)
    for node in objects:
        name, box = node.find("name"), node.find("bndbox")
        if not name.text.strip():
            refuse(name)
        elif not box.children:
            refuse(box)
        elif found := numbers(box, *_CORNERS):
            part.boxes.add(
                Box(sample, name.text.strip(), (found[0], found[1], found[2], found[3]), node.line)
            )
