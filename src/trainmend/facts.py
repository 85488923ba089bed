"""What is known about a run, in no framework's words. Readers produce it, and rules reason over it.

A log gives `Facts`. Whoever watched the job run adds what no log line says:

    facts.job = Job(status=1, framework="pytorch", command=("train.py", "--epochs", "3"))
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

Framework = Literal["pytorch", "paddle", "mindspore", "tensorflow", "jax"]


class Kind(Enum):
    """What a fact says. The comments name the details that it may carry; sizes are bytes."""

    # Symptoms: something went wrong.
    GPU_ALLOCATION_FAILED = auto()  # see diagnosis/rules/card.py; phase; below_allocator
    HOST_ALLOCATION_FAILED = auto()  # requested
    CPU_KERNEL_FAILED = auto()
    OOM_KILLED = auto()
    SHARED_MEMORY_FULL = auto()
    GPU_BUSY = auto()
    RESERVATION_FAILED = auto()
    PATH_MISSING = auto()  # path
    EMPTY_TENSOR = auto()  # empty_shape
    EMPTY_DATASET = auto()
    FILE_UNDECODABLE = auto()
    LABEL_OUT_OF_RANGE = auto()  # label
    SAMPLES_DIFFER = auto()
    ANNOTATION_INVALID = auto()
    LOADER_TIMED_OUT = auto()
    SHAPES_DIFFER = auto()  # empty_shape
    DTYPES_DIFFER = auto()
    DEVICES_DIFFER = auto()
    WEIGHTS_DIFFER = auto()
    CHECKPOINT_UNREADABLE = auto()
    UNPICKLING_REFUSED = auto()
    GRAPH_REUSED = auto()
    SAVED_TENSOR_MODIFIED = auto()
    NO_GRADIENT = auto()
    DRIVER_UNUSABLE = auto()
    NO_KERNEL_FOR_GPU = auto()
    VERSIONS_CLASH = auto()
    NAME_NOT_IN_LIBRARY = auto()
    MODULE_MISSING = auto()  # module
    LIBRARY_MISSING = auto()  # library
    GPU_NOT_AVAILABLE = auto()
    DOWNLOAD_FAILED = auto()
    BUILD_FAILED = auto()
    OPERATOR_UNSUPPORTED = auto()
    COLLECTIVES_DIFFER = auto()
    UNUSED_PARAMETERS = auto()
    COLLECTIVE_TIMED_OUT = auto()
    PORT_IN_USE = auto()
    RENDEZVOUS_FAILED = auto()
    TRANSPORT_FAILED = auto()
    WRONG_DEVICE_INDEX = auto()
    BAD_OPTION = auto()
    API_MISUSED = auto()
    DISK_FULL = auto()
    NON_FINITE = auto()
    HARDWARE_FAULT = auto()
    CANCELLED = auto()
    INTERRUPTED = auto()
    TERMINATED = auto()
    KILLED = auto()  # rank
    CRASHED = auto()  # rank
    GPU_LIBRARY_FAILED = auto()  # library status
    DEVICE_ASSERTION = auto()
    ILLEGAL_ACCESS = auto()
    READER_FAILED = auto()  # vanished: the data loader's thread or worker failed first
    PEER_FAILED = auto()  # another rank failed first

    # Context: how the job was set up and how far it got.
    FRAMEWORK = auto()  # framework
    VERSION = auto()  # of, and version or at_most
    GPU_LISTED = auto()  # capacity
    GPU_FREE = auto()  # free capacity, and moment: start or failure
    HOST_LISTED = auto()
    GPU_SKIPPED = auto()
    SETTING = auto()  # name, and count for a batch size; otherwise it is on
    PROGRESS = auto()  # a step with a finite loss
    COUNTER = auto()  # unit count total
    FINISHED = auto()  # of_anything: a bare "done", which need not be about training
    PHASE = auto()  # phase
    FEATURE_MAP = auto()  # layer channels height width
    MEMORY_READING = auto()  # used
    SAMPLE_SKIPPED = auto()
    NOISE = auto()  # topic
    COMPLAINT = auto()  # topic: what the person who pasted the log wrote around it


class Phase(Enum):
    """What the job was doing."""

    PARAMETERS = "parameters"  # creating, loading or moving the model
    CHECKPOINT = "checkpoint"
    DATA = "data"
    UPLOAD = "upload"  # copying data to the device, outside any layer
    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"
    EVALUATION = "evaluation"


@dataclass(frozen=True)
class Source:
    """Where a log says something."""

    file: str
    line: int
    text: str  # a short excerpt of that line
    offset: int  # orders facts, also within a log that has lost its newlines
    rank: int | None = None


@dataclass(frozen=True)
class Fact:
    kind: Kind
    source: Source
    details: Mapping[str, str | int] = field(default_factory=dict)

    def text(self, name: str) -> str:
        return str(self.details.get(name, ""))

    def number(self, name: str) -> int | None:
        value = self.details.get(name)
        return value if isinstance(value, int) else None


@dataclass(frozen=True)
class Frame:
    path: str
    line: int
    function: str
    code: str
    source: Source
    is_users: bool
    framework: Framework | None
    layer: str | None  # the name that this line gives to a layer


@dataclass(frozen=True)
class Raised:
    name: str
    message: str
    source: Source


@dataclass(frozen=True)
class Stack:
    """A Python stack, outermost frame first, or an exception that was pasted without one."""

    start: Source
    end: int  # the offset of its last line
    frames: tuple[Frame, ...]
    raised: Raised | None
    continues: bool  # it belongs to the same error as the stack before it
    in_side_thread: bool  # its exception ends a thread or a worker, not the job
    phase: Phase | None
    assigning_targets: bool  # it passes through a detector's target assignment


@dataclass(frozen=True)
class Refusal:
    """A memory budget that nothing can meet."""

    device: Literal["cpu", "cuda"]
    budget: int
    smallest: int  # the least budget that would work
    state: int  # weights, gradients, optimizer state and other fixed memory; 0 if not measured
    at_least: bool = False  # `smallest` is only a lower bound


@dataclass(frozen=True)
class Job:
    """What was seen of a job that has ended. Its log is then complete."""

    status: int | None = None  # None if a signal ended it
    signal: int | None = None
    oom_killed: bool = False  # the kernel's OOM killer fired in the job's cgroup
    framework: Framework | None = None
    command: tuple[str, ...] = ()  # all that follows our options: ("train.py", ...), ("--", "torchrun", ...)
    budget: int | None = None
    refusal: Refusal | None = None


@dataclass
class Facts:
    """All that is known about one run, in the order of its logs."""

    found: list[Fact] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)
    last_lines: list[Source] = field(default_factory=list)  # one for each log
    job: Job | None = None

    def all(self, kind: Kind, **details: str) -> list[Fact]:
        return [fact for fact in self.found if fact.kind is kind and details.items() <= fact.details.items()]

    def first(self, kind: Kind, **details: str) -> Fact | None:
        return next(iter(self.all(kind, **details)), None)

    def last(self, kind: Kind, **details: str) -> Fact | None:
        return next(reversed(self.all(kind, **details)), None)
