"""What one supervisor knows. It has a folder of its own, in which its guests leave their records."""

from dataclasses import dataclass, field

from trainmend.observed import HostMemory
from trainmend.run.records import Record, Stack

PREFIX = "trainmend-"  # of that folder's name
NODE, HANG = "node.json", "hang.json"


@dataclass
class Sighting:
    """What can be seen of a process from outside it."""

    gone: float | None = None
    suspended: bool = False
    computing: bool = False
    threads: tuple[Stack, ...] = ()  # of one that cannot run our thread


@dataclass
class Node:
    machine: str
    started: float
    written: float = 0.0
    command: tuple[str, ...] = ()  # as `Job` has it
    budget: int | None = None
    pid: int = 0  # the job's
    ended: float | None = None
    status: int | None = None  # negative for a signal
    signalled: float | None = None  # when someone told the job to stop
    signal: int | None = None  # with which
    stopped: bool = False  # by `--on-hang stop`
    oom_killed: bool | None = None
    memory: HostMemory | None = None
    helpers_busy: bool = False  # a compiler, a pool or some other process of the job's is at work
    sightings: dict[str, Sighting] = field(default_factory=dict)  # by the record's name


@dataclass
class Process:
    """All that is known of one process, from within and without."""

    record: Record
    sighting: Sighting = field(default_factory=Sighting)
    silent: float = 0.0  # seconds for which its record has been overdue
    status: int | None = None
    reaped: float | None = None
    crash: str = ""  # what the interpreter wrote at a fatal signal
    last_stack: Stack = ()  # at that signal, or at SIGTERM
    oom_killed: bool | None = None
    memory: HostMemory | None = None

    @property
    def gone_at(self) -> float | None:
        return self.reaped or self.sighting.gone


@dataclass
class Hang:
    """The job as it was when it was found hung. It is removed if the job goes on."""

    at: float
    seconds: float
    processes: tuple[Process, ...]
