"""What each symptom usually means, and which to believe when a log shows several."""

from enum import IntEnum
from typing import NamedTuple

from trainmend.diagnosis.result import Confidence
from trainmend.facts import Kind


class Weight(IntEnum):
    """How near a sign of failure is to the root."""

    CONSEQUENCE = 1  # also what bystanders report, or what any of several causes looks like
    UNFAMILIAR_EXCEPTION = 2
    LOGGED = 3  # a specific symptom outside any exception, which the job may have handled
    PROGRAMMING_ERROR = 4
    RAISED = 5
    DECISIVE = 6  # it explains whatever else went wrong


class Meaning(NamedTuple):
    cause: str
    confidence: Confidence
    weight: Weight = Weight.RAISED


# Among symptoms of one weight the earlier row wins: a failed build also reports a missing file, and weights
# that do not fit also report a shape.
SYMPTOMS = {
    Kind.HARDWARE_FAULT: Meaning("hardware.fault", "likely", Weight.DECISIVE),
    Kind.OOM_KILLED: Meaning("host-memory.exhausted", "certain", Weight.DECISIVE),
    Kind.SHARED_MEMORY_FULL: Meaning("host-memory.shared-memory", "likely"),
    Kind.DISK_FULL: Meaning("disk.full", "certain"),
    Kind.GPU_ALLOCATION_FAILED: Meaning("gpu-memory.activations", "likely"),
    Kind.HOST_ALLOCATION_FAILED: Meaning("host-memory.exhausted", "certain"),
    Kind.GPU_BUSY: Meaning("gpu-memory.other-process", "likely"),
    Kind.RESERVATION_FAILED: Meaning("gpu-memory.preallocation", "likely"),
    Kind.BUILD_FAILED: Meaning("env.extension-build", "likely"),
    Kind.DRIVER_UNUSABLE: Meaning("env.driver", "likely"),
    Kind.NO_KERNEL_FOR_GPU: Meaning("env.gpu-architecture", "likely"),
    Kind.VERSIONS_CLASH: Meaning("env.library-version", "likely"),
    Kind.LIBRARY_MISSING: Meaning("env.missing-library", "likely"),
    Kind.MODULE_MISSING: Meaning("env.missing-library", "likely"),
    Kind.NAME_NOT_IN_LIBRARY: Meaning("env.library-version", "likely"),
    Kind.GPU_NOT_AVAILABLE: Meaning("env.no-gpu-used", "likely"),
    Kind.DOWNLOAD_FAILED: Meaning("env.download", "likely"),
    Kind.WRONG_DEVICE_INDEX: Meaning("distributed.device-assignment", "likely"),
    Kind.PORT_IN_USE: Meaning("distributed.rendezvous", "likely"),
    Kind.COLLECTIVES_DIFFER: Meaning("distributed.rank-mismatch", "certain"),
    Kind.UNUSED_PARAMETERS: Meaning("model.autograd", "likely"),
    Kind.WEIGHTS_DIFFER: Meaning("model.checkpoint-mismatch", "certain"),
    Kind.UNPICKLING_REFUSED: Meaning("env.library-version", "likely"),
    Kind.CHECKPOINT_UNREADABLE: Meaning("model.checkpoint-corrupt", "likely"),
    Kind.LABEL_OUT_OF_RANGE: Meaning("data.label-range", "likely"),
    Kind.EMPTY_DATASET: Meaning("data.empty-dataset", "certain"),
    Kind.PATH_MISSING: Meaning("data.missing-path", "likely"),
    Kind.FILE_UNDECODABLE: Meaning("data.unreadable-file", "likely"),
    Kind.ANNOTATION_INVALID: Meaning("data.bad-annotation", "likely"),
    Kind.SAMPLES_DIFFER: Meaning("data.inconsistent-shape", "likely"),
    Kind.EMPTY_TENSOR: Meaning("data.empty-batch", "likely"),
    Kind.LOADER_TIMED_OUT: Meaning("data.stalled", "likely"),
    Kind.DEVICES_DIFFER: Meaning("model.device-mismatch", "certain"),
    Kind.DTYPES_DIFFER: Meaning("model.dtype-mismatch", "likely"),
    Kind.SHAPES_DIFFER: Meaning("model.shape-mismatch", "likely"),
    Kind.GRAPH_REUSED: Meaning("model.autograd", "certain"),
    Kind.SAVED_TENSOR_MODIFIED: Meaning("model.autograd", "certain"),
    Kind.NO_GRADIENT: Meaning("model.autograd", "likely"),
    Kind.OPERATOR_UNSUPPORTED: Meaning("env.unsupported-operator", "likely"),
    Kind.BAD_OPTION: Meaning("code.config", "likely"),
    Kind.API_MISUSED: Meaning("code.error", "likely"),
    Kind.NON_FINITE: Meaning("numeric.non-finite", "likely"),
    Kind.DEVICE_ASSERTION: Meaning("data.label-range", "possible", Weight.CONSEQUENCE),
    Kind.ILLEGAL_ACCESS: Meaning("unknown", "possible", Weight.CONSEQUENCE),
    Kind.GPU_LIBRARY_FAILED: Meaning("env.library-version", "possible", Weight.CONSEQUENCE),
    Kind.CPU_KERNEL_FAILED: Meaning("host-memory.exhausted", "likely", Weight.CONSEQUENCE),
    Kind.RENDEZVOUS_FAILED: Meaning("distributed.rendezvous", "likely", Weight.CONSEQUENCE),
    Kind.TRANSPORT_FAILED: Meaning("distributed.transport", "likely", Weight.CONSEQUENCE),
    Kind.COLLECTIVE_TIMED_OUT: Meaning("distributed.rank-mismatch", "possible", Weight.CONSEQUENCE),
    Kind.CANCELLED: Meaning("job.killed", "likely", Weight.CONSEQUENCE),
    Kind.INTERRUPTED: Meaning("job.killed", "likely", Weight.CONSEQUENCE),
    Kind.KILLED: Meaning("host-memory.exhausted", "likely", Weight.CONSEQUENCE),
    Kind.CRASHED: Meaning("unknown", "possible", Weight.CONSEQUENCE),
    Kind.TERMINATED: Meaning("job.killed", "likely", Weight.CONSEQUENCE),
    Kind.READER_FAILED: Meaning("data.unreadable-file", "possible", Weight.CONSEQUENCE),
    Kind.PEER_FAILED: Meaning("unknown", "possible", Weight.CONSEQUENCE),
}

# No `except` catches these, so later output is some other process's, or was still in a buffer.
NEVER_SURVIVED = frozenset({Kind.OOM_KILLED, Kind.KILLED, Kind.CRASHED, Kind.CANCELLED, Kind.INTERRUPTED})

# Python raises these for a mistake in the program. ValueError and RuntimeError may mean anything.
PROGRAMMING_ERRORS = frozenset(
    {
        "AttributeError",
        "IndentationError",
        "IndexError",
        "KeyError",
        "NameError",
        "RecursionError",
        "SyntaxError",
        "TabError",
        "TypeError",
        "UnboundLocalError",
        "ZeroDivisionError",
    }
)
