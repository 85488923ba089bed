"""How the process was called, and how it ended."""

from trainmend.facts import Kind
from trainmend.logs.signatures.signature import Signature

# How launchers report a child's end: torchrun, DeepSpeed, Docker and Kubernetes.
_EXIT_CODE = (
    "exitcode",
    "exit code",
    "Exit Code",
    "return code",
    "exited with code",
    "exit status",
    "Exit code",
)

SIGNATURES = (
    Signature(
        "bad-option",
        Kind.BAD_OPTION,
        (
            "error: unrecognized arguments",
            "error: the following arguments are required",
            "error: argument -",
            "Some specified arguments are not used by the HfArgumentParser",
            "omegaconf.errors.",
            "hydra.errors.",
            "Could not override '",
            "yaml.scanner.ScannerError",
            "yaml.parser.ParserError",
            "Non-existent config key",
            "MisconfigurationException: ",
            "Check batch related parameters",
        ),
    ),
    Signature(
        "api-misused",
        Kind.API_MISUSED,
        (
            "Cannot re-initialize CUDA in forked subprocess",
            "An attempt has been made to start a new process",
            "Can't pickle ",
            "grad can be implicitly created only for scalar outputs",
            "optimizer got an empty parameter list",
            "Can't call numpy() on Tensor that requires grad",
            "TracerBoolConversionError: ",
            "TracerArrayConversionError: ",
            "UnexpectedTracerError: ",
            "ConcretizationTypeError: ",
            "should return same number of NumPy arrays as",
        ),
    ),
    Signature(
        "disk-full",
        Kind.DISK_FULL,
        (
            "No space left on device",
            "Disk quota exceeded",
            "PytorchStreamWriter failed writing",
            "磁盘空间不足",
        ),
        unless=r"shared memory|/dev/shm|</torch_",
    ),
    Signature(
        "cancelled",
        Kind.CANCELLED,
        (
            "DUE TO TIME LIMIT",
            "DUE TO PREEMPTION",
            "Received 1 death signal",
            "got signal: ",
        ),
    ),
    Signature("interrupted", Kind.INTERRUPTED, ("KeyboardInterrupt",), unless=r"except |raise "),
    Signature(
        "terminated",
        Kind.TERMINATED,
        ("CANCELLED AT", "Termination signal", "killed by signal: Terminated", "Received SIGTERM"),
    ),
    Signature(
        "shell-terminated",
        Kind.TERMINATED,
        ("Terminated", "已终止"),
        before=r"(?:^|[\n\r]|\d )",
        then=r"[ \t]*(?:[\r\n]|\Z| python)",
    ),
    Signature("exit-code-terminated", Kind.TERMINATED, _EXIT_CODE, then=r"[ :=]{1,8}(?:-15|143)\b"),
    Signature(
        "shell-killed",
        Kind.KILLED,
        ("Killed", "已杀死"),
        before=r"(?:^|[\n\r]|[\d\]:.)] ?|/s ?|/step ?)",
        then=r"(?![\w:])(?! process)",
    ),
    Signature("exit-code-killed", Kind.KILLED, _EXIT_CODE, then=r"[ :=]{1,8}(?:-9|137)\b"),
    Signature(
        "sigkill",
        Kind.KILLED,
        ("signal SIGKILL", "Signal 9 (SIGKILL)", "Signals.SIGKILL: 9"),
        unless="[Ss]ending",
    ),
    Signature(
        "mpirun-killed", Kind.KILLED, ("exited on signal 9",), before=r"rank (?P<rank>\d{1,6}) with PID.*"
    ),
    Signature("worker-killed", Kind.KILLED, ("killed by signal: Killed",)),
    Signature(
        "paddle-rank-crashed",
        Kind.CRASHED,
        ("Container rank ",),
        then=r"(?P<rank>\d{1,6}) status failed[^\n]* code -(?:6|11)\b",
    ),
    Signature(
        "crashed",
        Kind.CRASHED,
        (
            "Fatal Python error: ",
            "Segmentation fault",
            "(core dumped)",
            "段错误",
            "terminate called ",
            "Check failure stack trace",
            "] Check failed: ",
        ),
    ),
    Signature("exit-code-crashed", Kind.CRASHED, _EXIT_CODE, then=r"[ :=]{1,8}(?:-6|-11|134|139)\b"),
)
