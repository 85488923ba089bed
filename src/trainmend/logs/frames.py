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
    r"(?:site|dist)-packages/|/lib(?:64)?/python\d|/Lib/|^<(?!ipython|stdin)|/bin/[\w-]+$|/src/trainmend/"
    r"|__autograph_generated|\.(?:pyx|pxi)$"
)
_LAYER_NAME = re.compile(r"\bname ?= ?['\"]([\w./-]{1,60})['\"]\s?[,)]")

# Patterns see a frame as "path:function: code". The first group with a match decides, by its innermost one.
_PHASES = (
    # These run layers too (backward does under recomputation), so frames inside them say nothing more.
    {
        Phase.BACKWARD: r":(?:backward|_engine_run_backward|gradient|_backward):",
        Phase.DATA: r"/utils/data/|/dataloader|/reader\.py|/mindspore/dataset/|:(?:__)?getitem(?:__)?:",
    },
    {Phase.EVALUATION: r":_?(?:run_|do_)?(?:eval(?:uate|uation)?|val(?:idate|idation)?|predict)(?:_\w+)?:"},
    # These nest either way: an optimizer may call the model, and in MindSpore it is a layer itself.
    {
        Phase.OPTIMIZER: r"/(?:optim|optimizers?|optimizer_v2)/[\w/]+\.py:|\bself\.optimizer\(",
        Phase.BACKWARD: r"common/api\.py:grad:|:after_grad:|\bself\.grad\(",
        Phase.PARAMETERS: r"module\.py:(?:_apply|to|cuda):|/nn/[\w/]+\.py:(?:__)?init(?:__)?:"
        r"|:(?:create_parameter|add_weight|reset_parameters|from_pretrained|init_parameters_data):",
        Phase.FORWARD: r":_?(?:forward|construct|call_impl|run_construct|dygraph_call_func):",
    },
    # With the framework's frames cut away, the user's own line is all there is.
    {
        Phase.BACKWARD: r"\.backward\(",
        Phase.OPTIMIZER: r"\b(?:optimizer|optim|opt|scaler)\.step\(",
        Phase.PARAMETERS: r"startup_prog|variables_initializer|\b(?:model|net)\w*\.(?:to|cuda)\(",
        Phase.CHECKPOINT: r"serialization\.py:|framework/io\.py:|:load_(?:checkpoint|weights|state_dict):",
        Phase.FORWARD: r"/nn/functional|\b(?:model|net|network|criterion|loss_fn)\(",
        Phase.UPLOAD: r"\.(?:cuda|to)\(|\bto_tensor\(|:convert_to_eager_tensor:|\bdevice_put\(",
    },
)
_DETECTOR = re.compile(r"(?:pp|mm)det|detect|yolo|rcnn|ssd|retina|anchor|bbox|boxes|build_targets|assigner")
_ASSIGNMENT = re.compile(r"target|assign|anchor|positive|match|candidate|loss|iou")


def make_frame(path: str, line: int, function: str, code: str, source: Source) -> Frame:
    posix = path.replace("\\", "/")
    package = _PACKAGE.search(posix)
    framework = _PACKAGES[package[1]] if package else None
    is_users = not framework and not _NOT_THE_USERS.search(posix)
    layer = _LAYER_NAME.search(code)
    return Frame(path, line, function, code, source, is_users, framework, layer[1] if layer else None)


def phase_of(frames: Sequence[Frame]) -> Phase | None:
    described = [f"{frame.path}:{frame.function}: {frame.code}".replace("\\", "/") for frame in frames]
    for group in _PHASES:
        for frame in reversed(described):
            for phase, pattern in group.items():
                if re.search(pattern, frame):
                    return phase
    return None


def assigns_targets(frames: Sequence[Frame]) -> bool:
    """Whether the innermost frames are a detector's, matching boxes to anchors, going by their names."""
    own = [frame for frame in frames if not frame.framework][-3:]
    names = " ".join(f"{frame.path} {frame.function} {frame.code}" for frame in own).lower()
    return bool(_DETECTOR.search(names) and _ASSIGNMENT.search(names))
