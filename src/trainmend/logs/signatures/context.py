"""How the job was set up, and how far it got."""

from trainmend.facts import Kind
from trainmend.logs.signatures.signature import SIZE, VERSION, Signature

_IS = r"""['"]? {0,30}[:= ] {0,3}['"]?"""
_ON = _IS + r"(?:True|true|1|O[123])\b"


def _framework(framework: str, *anchors: str) -> Signature:
    return Signature(f"uses-{framework}", Kind.FRAMEWORK, anchors, says={"framework": framework})


def _version(name: str, of: str, *anchors: str, then: str = rf" ?{VERSION}") -> Signature:
    return Signature(name, Kind.VERSION, anchors, then=then, says={"of": of})


def _setting(
    name: str, setting: str, *anchors: str, before: str = "", then: str = "", unless: str = ""
) -> Signature:
    return Signature(name, Kind.SETTING, anchors, before, then, unless, says={"name": setting})


def _phase(name: str, phase: str, *anchors: str) -> Signature:
    return Signature(name, Kind.PHASE, anchors, says={"phase": phase})


SIGNATURES = (
    _framework("pytorch", "/torch/", "\\torch\\", "torch.", "PyTorch", "pytorch", "/torchvision/", "c10::"),
    _framework(
        "paddle",
        "/paddle/",
        "\\paddle\\",
        "paddle.",
        "paddle::",
        "paddlepaddle",
        "Please NOTE: device: ",
        "hl_cuda_device.cc",
        "ppdet",
        "ppocr",
        "ppcls",
    ),
    _framework("mindspore", "mindspore", "MindSpore"),
    _framework("tensorflow", "tensorflow", "TensorFlow", "keras", "ms/step"),
    _framework("jax", "/jax/", "jaxlib", "jax.", "flax"),
    _version(
        "pytorch-version", "pytorch", "torch==", "torch-", "orch version:", "torch ", "PyTorch ", "PyTorch:"
    ),
    _version("python-version", "python", "/python", "Python-", "Python ", then=r"(?P<version>[23]\.\d{1,2})"),
    _version("cuda-runtime-version", "cuda", "Runtime API Version:", "CUDA runtime version:"),
    _version("cuda-driver-version", "driver", "Driver API Version:", "CUDA Version:"),
    _version("cudnn-version", "cudnn", "cuDNN Version:", "cuDNN version:"),
    _version(
        "compute-capability",
        "capability",
        "CUDA Capability:",
        "Compute Capability:",
        "compute capability:",
        then=r" (?P<version>\d{1,3}(?:\.\d)?)",
    ),
    Signature(
        "pytorch-before-2.4",
        Kind.VERSION,
        ("torch.cuda.OutOfMemoryError: ", " total capacity; ", "total capacty of"),
        unless="NPU out of memory",
        says={"of": "pytorch", "at_most": "2.3"},
    ),
    Signature(
        "gpu-listed",
        Kind.GPU_LISTED,
        (
            "Created TensorFlow device (",
            "Created device /job",
            "Found device 0 with properties",
            "platform CUDA",
            "Adding visible gpu devices",
            "Please NOTE: device: ",
            "device_type='GPU'",
            "CUDA:0 (",
            "used: True",
        ),
        figures=(rf"(?:with|,) (?P<capacity>{SIZE})(?: memory|\))",),
        reach=100,
    ),
    Signature(
        "gpu-free-at-start",
        Kind.GPU_FREE,
        ("totalMemory: ",),
        then=rf"(?P<capacity>{SIZE}) freeMemory: (?P<free>{SIZE})",
        says={"moment": "start"},
    ),
    Signature(
        "gpu-free-at-failure",
        Kind.GPU_FREE,
        ("Memory usage: ",),
        then=rf"(?P<free>{SIZE}) free, (?P<capacity>{SIZE}) total",
        says={"moment": "failure"},
    ),
    Signature(
        "host-listed",
        Kind.HOST_LISTED,
        (
            "platform Host",
            "Could not find cuda drivers",
            "GPU available: False",
            "Using device: cpu",
            "Using cpu device",
        ),
    ),
    _setting(
        "mixed-precision-option",
        "mixed-precision",
        "amp",
        "fp16",
        "bf16",
        "amp_level",
        "mixed_precision",
        before=r"(?<![a-z])",
        then=_ON,
    ),
    _setting(
        "mixed-precision-flag", "mixed-precision", "--amp", "--fp16", "--bf16", then=r"\s(?![Ff]alse|0)"
    ),
    _setting(
        "mixed-precision-in-use",
        "mixed-precision",
        "mindspore/train/amp.py",
        "mindspore\\train\\amp.py",
        "amp/autocast_mode.py",
        "amp/grad_scaler.py",
        "scaler.scale(",
        "Automatic Mixed Precision (AMP)",
        "AMP: checks passed",
        "mixed_float16",
        "mixed_bfloat16",
        "and type half",
    ),
    _setting(
        "recompute-option", "recompute", "gradient_checkpointing", "recompute", "use_checkpoint", then=_ON
    ),
    _setting(
        "recompute-in-use",
        "recompute",
        "utils/checkpoint.py",
        "utils\\checkpoint.py",
        "/recompute.py",
        "--gradient_checkpointing",
        "recompute_grad",
        unless=r"checkpointing[= ][Ff]alse|(?<!torch.)utils.checkpoint",
    ),
    _setting("budget-in-use", "budget", "trainmend run --memory", then=r"[ =]\d"),
    _setting(
        "expandable-segments",
        "expandable-segments",
        "expandable_segments:True",
        unless="try setting|fragmentation",
    ),
    _setting(
        "memory-growth",
        "memory-growth",
        "TF_FORCE_GPU_ALLOW_GROWTH",
        "allow_growth",
        then=_ON + "| environment",
    ),
    _setting("auto-growth", "memory-growth", "FLAGS_allocator_strategy", then=_IS + "auto_growth"),
    _setting("no-preallocation", "memory-growth", "XLA_PYTHON_CLIENT_PREALLOCATE", then=_IS + "[Ff]alse"),
    _setting(
        "batch-size",
        "batch-size",
        "batch_size",
        "batch size",
        "Batch size",
        "batch-size",
        "bs",
        then=r"""['"]? {0,30}(?:[:=：]|改为|改成|设为|设置为|为|to|of|is)?"""
        r""" {0,3}(?P<count>\d{1,6})(?!\.?\d)""",
        before=r"(?<![a-z])(?<!test_)(?<!val_)(?<!valid_)",
    ),
    Signature(
        "finite-loss",
        Kind.PROGRESS,
        ("loss", "Loss", ", Cost"),
        then=r"""['"]?(?: is|:| =|=)? {0,3}\[?(?:tensor\()?-?\d{1,9}\.\d""",
    ),
    Signature(
        "epoch-counter",
        Kind.COUNTER,
        ("Epoch", "epoch", "Pass "),
        then=r"[ :=\[]{0,4}(?P<count>\d{1,6})(?:/(?P<total>\d{1,6}))?",
        says={"unit": "epoch"},
    ),
    Signature(
        "step-counter",
        Kind.COUNTER,
        ("step", "Step", "iter", "Iter", "batch ", "batch_id"),
        before=r"(?:(?<![\w/-])|global_)",
        then=r"(?:ation)?[ :=\[]{0,4}(?P<count>\d{1,9})(?:/(?P<total>\d{1,9}))?",
        says={"unit": "step"},
    ),
    Signature(
        "training-finished",
        Kind.FINISHED,
        ("raining", "rain"),
        then=r" (?:is |has )?(?i:complete|finished|done|success|ended)",
    ),
    Signature(
        "finished",
        Kind.FINISHED,
        (
            "Finished Training",
            "Finished training",
            "finished training",
            "train_runtime",
            "epochs completed in",
            "`Trainer.fit` stopped",
            "early stopping",
            "exits successfully",
            "finished with exit code 0",
            "训练完成",
            "训练结束",
        ),
    ),
    Signature(
        "said-done",
        Kind.FINISHED,
        ("done", "Done", "DONE", "finished", "Finished"),
        before=r"(?<!\S)(?<!\.\.\. )",  # not "Loading... done"
        then=r"[.!]?\s*\Z",
        says={"of_anything": "yes"},
    ),
    _phase(
        "native-parameter-creation",
        "parameters",
        "paddle::Parameter::enableType",
        "paddle::NeuralNetwork::init",
        "GradientMachine::create",
        "ParameterUpdater::init",
    ),
    _phase("native-forward", "forward", "NeuralNetwork::forward", "Layer::forward", "Layer::resetOutput"),
    _phase("native-backward", "backward", "NeuralNetwork::backward", "egr::Backward", "egr::RunBackward"),
    _phase(
        "operator-backward",
        "backward",
        "node:Gradients/",
        "Gradients/Default/",
        "node gradient_tape/",
        "/gradients/",
        "node gradients/",
        "_grad > error",
    ),
    _phase("operator-optimizer", "optimizer", "/optimizer-", "node Adam/", "operator < adam > error"),
    _phase(
        "operator-initializer",
        "parameters",
        "/Initializer/",
        "[Op:RandomUniform]",
        "[Op:StatelessRandomUniformV2]",
    ),
    Signature(
        "feature-map",
        Kind.FEATURE_MAP,
        ("output for ",),
        then=r"(?P<layer>\S{1,80}): c = (?P<channels>\d{1,6}), "
        r"h = (?P<height>\d{1,6}), w = (?P<width>\d{1,6})",
    ),
    Signature(
        "keras-feature-map",
        Kind.FEATURE_MAP,
        ("(Conv2D)", "Pooling2D)"),
        before=r"(?P<layer>(?<!\w)\w{1,80}) (?:\(\w{1,20})?",
        # Global pooling leaves only channels.
        then=r"[\s│|]+\(None, (?:(?P<height>\d{1,6}), (?P<width>\d{1,6}), )?(?P<channels>\d{1,6})\)",
    ),
    Signature(
        "summary-feature-map",
        Kind.FEATURE_MAP,
        ("Conv2d-", "Conv2D-", "Pool2d-", "Pool2D-"),
        then=r"\d+ +(?:\[\[[-\d, ]+\]\] +)?"
        r"\[-?\d+, (?P<channels>\d{1,6}), (?P<height>\d{1,6}), (?P<width>\d{1,6})\]",
    ),
    Signature(
        "memory-reading",
        Kind.MEMORY_READING,
        ("mem", "Mem", "allocated"),
        then=rf"(?:ory)?(?:_allocated|_used| used)?[:= ] ?(?P<used>{SIZE})",
        unless=r"[Oo]ut of memory",
    ),
)
