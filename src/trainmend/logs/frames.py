"""What a stack's frames mean: whose code they are, and what the job was doing."""

import re
from collections.abc import Sequence

from trainmend.facts import Frame, Framework, Phase, Source

_PACKAGES: dict[str, Framework] = {
    "torch": "pytorch",
    "paddle": "paddle",
    "mindspore": "mindspore",
    "tensorflow": "tensorflow",
    "tensorflow_core": "tensorflow",
    "keras": "tensorflow",
    "jax": "jax",
    "flax": "jax",
}
_PACKAGE = re.compile(rf"(?:^|-packages/|\.\.\./)({'|'.join(_PACKAGES)})/")
_NOT_THE_USERS = re.compile(
    r"(?:site|dist)-packages/|/lib(?:64)?/python\d|/Lib/|^<(?!ipython|stdin)|/bin/[\w-]+$|/trainmend/"
    r"|__autograph_generated|\.(?:pyx|pxi)$"
)
_LAYER_NAME = re.compile(r"\bname ?= ?['\"]([\w./-]{1,60})['\"]\s?[,)]")

# Tried in order against each frame as "path:function: code". Earlier rows win: backward runs layers again
# under recomputation, and an optimizer's step may call a closure that runs them too.
_PHASES = (
    (Phase.BACKWARD, r":(?:backward|_engine_run_backward|gradient|_backward):|\.backward\("),
    (Phase.DATA, r"/utils/data/|/dataloader|/reader\.py|/mindspore/dataset/|:(?:__)?getitem(?:__)?:"),
    (
        Phase.EVALUATION,
        r":_?(?:run_|do_)?(?:eval|evaluate|evaluation|validate|validation|val|predict)(?:_\w+)?:",
    ),
    (Phase.FORWARD, r":_?(?:forward|construct|call_impl|run_construct|dygraph_call_func):"),
    (Phase.OPTIMIZER, r"/optim/|/optimizers?/|/optimizer_v2/|\b(?:optimizer|optim|opt|scaler)\.step\("),
    (
        Phase.PARAMETERS,
        r"module\.py:(?:_apply|to|cuda):|:(?:create_parameter|add_weight|reset_parameters|from_pretrained"
        r"|init_parameters_data|build):|/nn/[\w/]+\.py:(?:__)?init(?:__)?:|startup_prog"
        r"|\b(?:model|net)\w*\.(?:to|cuda)\(",
    ),
    (
        Phase.CHECKPOINT,
        r"serialization\.py:|framework/io\.py:|:load_(?:checkpoint|weights|model|state_dict):",
    ),
    (Phase.UPLOAD, r"\.(?:cuda|to)\(|\bto_tensor\(|:convert_to_eager_tensor:|\bdevice_put\("),
)
_ASSIGNMENT = re.compile(r"target|assign|anchor|positive|match(?:er|ing)|yolo|bbox|_iou", re.IGNORECASE)


def make_frame(path: str, line: int, function: str, code: str, source: Source) -> Frame:
    posix = path.replace("\\", "/")
    package = _PACKAGE.search(posix)
    framework = _PACKAGES[package[1]] if package else None
    is_users = not framework and not _NOT_THE_USERS.search(posix)
    layer = _LAYER_NAME.search(code)
    return Frame(path, line, function, code, source, is_users, framework, layer[1] if layer else None)


def phase_of(frames: Sequence[Frame]) -> Phase | None:
    described = "\n".join(f"{frame.path}:{frame.function}: {frame.code}" for frame in frames).replace(
        "\\", "/"
    )
    return next((phase for phase, pattern in _PHASES if re.search(pattern, described)), None)


def assigns_targets(frames: Sequence[Frame]) -> bool:
    """Whether the innermost frames match boxes to anchors or predictions, going by their names."""
    names = (f"{re.split(r'[^A-Za-z0-9_.]', frame.path)[-1]} {frame.function}" for frame in frames[-5:])
    return any(_ASSIGNMENT.search(name) for name in names)
