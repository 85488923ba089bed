"""List the convolutions of real models. Needs no GPU.

    python benchmarks/truth/harvest_convolutions.py layers LAYERS.jsonl
    python benchmarks/truth/harvest_convolutions.py workspaces OUT.jsonl --traces FOLDER... --jobs NAME...

`layers` lists those of well-known image and video models, for sweep_cudnn.py. `workspaces` lines up the dry
runs of tuning jobs with their traces from a GPU, and lists what each pass took, for fit_convolutions.py.
"""

import argparse
import difflib
import gzip
import json
import os
import runpy
import sys
from collections import Counter, defaultdict
from pathlib import Path

import torch

from trainmend.cards import card_named
from trainmend.dry.orders import Job, Variant
from trainmend.dry.supervisor import DryRuns
from trainmend.memory.recording import Give, Take

HERE = Path(__file__).resolve()
EVENTS = 5000  # of a job's requests and releases: a step or more, and few enough to line up quickly
TIMM = """
resnet18 resnet50 resnet50d resnext50_32x4d wide_resnet50_2 seresnet50 vgg16 densenet121 efficientnet_b0
efficientnet_b3 tf_efficientnetv2_s mobilenetv2_100 mobilenetv3_large_100 convnext_tiny convnext_base
regnety_032 regnetx_016 inception_v3 xception41 cspdarknet53 repvgg_a2 res2net50_26w_4s dla34
ghostnet_100 mixnet_m rexnet_100 vit_base_patch16_224 vit_small_patch32_224 convmixer_768_32
poolformer_s12 mobilevit_s resnest26d dpn68 vovnet39a hgnetv2_b2 inception_next_tiny pvt_v2_b1
mobilenetv4_conv_medium edgenext_small fastvit_t8 nfnet_l0
"""
TORCHVISION = {
    "alexnet": (3, 224, 224),
    "squeezenet1_1": (3, 224, 224),
    "shufflenet_v2_x1_0": (3, 224, 224),
    "googlenet": (3, 224, 224),
    "deeplabv3_resnet50": (3, 512, 512),
    "lraspp_mobilenet_v3_large": (3, 512, 512),
    "r3d_18": (3, 16, 112, 112),
    "r2plus1d_18": (3, 16, 112, 112),
    "mc3_18": (3, 16, 112, 112),
    "s3d": (3, 16, 224, 224),
}


def layers(model, shape):
    found = {}

    def note(module, inputs):
        layer = {
            "channels": [module.in_channels, module.out_channels],
            "size": list(inputs[0].shape[2:]),
            "kernel": module.kernel_size,
            "stride": module.stride,
            "padding": module.padding,
            "dilation": module.dilation,
            "groups": module.groups,
        }
        found[json.dumps(layer)] = layer

    for module in model.modules():
        if isinstance(module, (torch.nn.Conv2d, torch.nn.Conv3d)) and not isinstance(module.padding, str):
            module.register_forward_pre_hook(note)
    with torch.no_grad():
        model.eval()(torch.empty(1, *shape, device="meta"))
    return list(found.values())


def build(name):
    import timm
    import torchvision

    with torch.device("meta"):
        if name not in TORCHVISION:
            model = timm.create_model(name)
            return model, model.pretrained_cfg["input_size"]
        options = {"weights_backbone": None} if TORCHVISION[name][1] == 512 else {}
        return torchvision.models.get_model(name, **options), TORCHVISION[name]


def list_layers():
    for name in [*TORCHVISION, *TIMM.split()]:
        try:
            yield {"model": name, "layers": layers(*build(name))}
        except Exception as error:
            print(name, error, file=sys.stderr)


def run_marked(script, *arguments):
    """Inside a dry run: each workspace is a byte, and carries its problem in place of fallbacks."""
    from trainmend.frameworks.torch.standin.kernels import convolution

    convolution.workspaces = lambda kind, problem, card: (1, json.dumps([kind, problem]))
    sys.argv, sys.path[0] = [script, *arguments], str(Path(script).parent.resolve())
    runpy.run_path(script, run_name="__main__")


def dry_changes(command):
    """Bytes taken and given back, and the problems whose workspaces come before each change."""
    with DryRuns(Job((str(HERE), "marked", *command.split())), card_named("h200")) as runs:
        recording = runs._ask(Variant()).recording
    changes, marks = [], {}
    for event in recording.events:
        if type(event) in (Take, Give) and (block := recording.blocks[event.block]).size:
            if not block.fallbacks:
                changes.append(block.size if type(event) is Take else -block.size)
            elif isinstance(block.fallbacks[0], str):
                marks[len(changes)] = block.fallbacks[0]
    return changes[:EVENTS], marks


def real_changes(trace):
    with gzip.open(trace, "rt") as lines:
        rows = [line.split() for line in lines]
    signs = {"alloc": 1, "free_completed": -1}
    return [signs[action] * int(size) for action, _, size, _ in rows if action in signs][: 2 * EVENTS]


def list_workspaces(name, command, trace):
    """A pass counts if its neighbours match on both sides, with at most one block of scratch between them."""
    (ours, marks), theirs = dry_changes(command), real_changes(trace)
    matches = difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
    places = {a + step: b + step for a, b, length in matches for step in range(length)}
    seen = defaultdict(Counter)
    for at, mark in marks.items():
        if all(at + step in places for step in (-2, -1, 0)) and places[at - 1] - places[at - 2] in (1, 3):
            gap = theirs[places[at - 1] + 1 : places[at]]
            if not gap or (len(gap) == 2 and gap[0] == -gap[1] > 0):
                seen[mark][gap[0] if gap else 0] += 1
    for mark, sizes in seen.items():
        kind, problem = json.loads(mark)
        yield {"job": name, "kind": kind, "problem": problem, "size": sizes.most_common(1)[0][0]}


def list_jobs(names, folders):
    jobs = map(json.loads, HERE.with_name("measured.jsonl").read_text().splitlines())
    commands = {job["name"]: job["command"] for job in jobs if job["set"] == "tuning"}
    folders = [folder.resolve() for folder in folders]
    os.chdir(HERE.parents[1])
    for name in names:
        traces = (folder / f"{name}.allocs.tsv.gz" for folder in folders)
        yield from list_workspaces(name, commands[name], next(filter(Path.exists, traces)))


if __name__ == "__main__" and sys.argv[1:2] == ["marked"]:
    run_marked(*sys.argv[2:])
elif __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["layers", "workspaces"])
    parser.add_argument("out", type=Path)
    parser.add_argument("--traces", type=Path, nargs="+", default=[])
    parser.add_argument("--jobs", nargs="+", default=[])
    options = parser.parse_args()
    with options.out.open("w") as out:
        for row in list_layers() if options.what == "layers" else list_jobs(options.jobs, options.traces):
            print(json.dumps(row, separators=(",", ":")), file=out, flush=True)
