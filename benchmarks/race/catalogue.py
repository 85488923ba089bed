"""The jobs, and their sizes on the CPU and on a GPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    script: str
    blocks: str  # matches the names of the modules that one would checkpoint by hand
    on_cpu: str
    on_gpu: str


_VIT = "--model vit_base_patch16_224 --size 224"
_RESNET = "--model resnet50d --size 224"

# On the CPU the transformers are cut down. At full size, any batch that two cores can step in a few
# seconds has fewer activations than the model has state.
JOBS = {
    "efficientnet-b3": Job(
        "classify.py",
        r"blocks\.\d+\.\d+",
        "--batch-size 6 --opt rmsprop",
        "--batch-size 256 --amp fp16 --opt rmsprop",
    ),
    "resnet50d": Job(
        "classify.py", r"layer\d\.\d+", f"{_RESNET} --batch-size 12", f"{_RESNET} --batch-size 128"
    ),
    "vit-b": Job(
        "classify.py",
        r"blocks\.\d+",
        f"{_VIT} --layers 6 --batch-size 12",
        f"{_VIT} --batch-size 128 --opt adamw --amp bf16",
    ),
    "unet": Job("segment.py", r"(down|merge)\.\d+", "--batch-size 2 --size 416", "--batch-size 16"),
    "gpt2": Job(
        "language.py",
        r"transformer\.h\.\d+",
        "--layers 4 --batch-size 2",
        "--batch-size 16 --length 1024 --precision amp",
    ),
    "llama": Job(
        "language.py",
        r"model\.layers\.\d+",
        "--model llama --layers 8 --width 512 --vocabulary 8000 --batch-size 4",
        "--model llama --batch-size 8 --length 2048 --precision bf16",
    ),
}
ON_REQUEST = {
    "gru-cell": Job("recurrent.py", "", "", ""),
    "unet-3d": Job(
        "segment.py",
        r"(down|merge)\.\d+",
        "--dims 3 --size 96 --batch-size 1",
        "--dims 3 --size 128 --batch-size 2 --amp",
    ),
    "bert": Job(
        "language.py",
        r"bert\.encoder\.layer\.\d+",
        "--model bert --batch-size 3",
        "--model bert --batch-size 32 --precision amp",
    ),
    "t5": Job(
        "language.py",
        r"(en|de)coder\.block\.\d+",
        "--model t5 --batch-size 3",
        "--model t5 --batch-size 32 --length 256 --accumulate 2",
    ),
}
