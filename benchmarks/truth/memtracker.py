"""Estimate a script's peak with PyTorch's MemTracker on fake tensors.

    python benchmarks/truth/memtracker.py [--ranks N] -- SCRIPT ARGS

Fake CUDA tensors cannot run backward without a GPU, so there the script runs on fake CPU tensors.
The last line printed is JSON: the bytes, or the error that stopped the script. Fake tensors cannot answer
`loss.item()` and the like, so MemTracker gets the help below, which a user would give by rewriting the step.
"""

import argparse
import ast
import json
import runpy
import sys
import traceback
from pathlib import Path

import torch
from record import become_first_rank
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from torch.utils.data import DataLoader


class Tracker(MemTracker):
    def _no_breakdown(self, *_):
        """The breakdown by module refuses a second step, and the peak does not depend on it."""

    _pre_fw_hook = _post_fw_hook = _pre_bw_hook = _post_bw_hook = _no_breakdown

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        try:
            return super().__torch_dispatch__(func, types, args, kwargs)
        except DataDependentOutputException:
            # Answers that keep a script going: checks pass, and a scaler finds no overflow.
            if func is torch.ops.aten._local_scalar_dense.default and args[0].dtype != torch.bool:
                return 0.0 if args[0].is_floating_point() else 0
            return True


def convert(model, change, recurse=True):
    """Module._apply, which cannot move fake parameters to another device. Tied weights stay tied."""
    converted = {}
    for module in model.modules() if recurse else [model]:
        for tensors in (module._parameters, module._buffers):
            for name, old in tensors.items():
                if old is None:
                    continue
                if id(old) not in converted:
                    with torch.no_grad():
                        new = change(old)
                    if new is not old and tensors is module._parameters:
                        new = torch.nn.Parameter(new, old.requires_grad)
                    converted[id(old)] = old, new
                tensors[name] = converted[id(old)][1]
    return model


def load_in_process(loader, iterate=DataLoader.__iter__):
    """Fake tensors can be neither pinned nor sent between processes."""
    loader.num_workers, loader.pin_memory = 0, False
    return iterate(loader)


def import_ahead(script):
    """Libraries compute constants as they load, which must be real."""
    for node in ast.parse(Path(script).read_text()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            exec(ast.unparse(node), {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int)
    split = sys.argv.index("--")
    options, sys.argv = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    if options.ranks:
        become_first_rank(options.ranks)
    import_ahead(sys.argv[0])
    torch.nn.Module._apply, DataLoader.__iter__ = convert, load_in_process
    torch.Tensor.pin_memory = lambda tensor: tensor
    # A truncated normal redraws until its values are in range, which made-up answers never are.
    torch.nn.init.trunc_normal_ = lambda tensor, *_, **__: tensor
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), Tracker() as tracker:
            runpy.run_path(sys.argv[0], run_name="__main__")
        peaks = tracker.get_tracker_snapshot("peak")
        kind = "cuda" if torch.cuda.is_available() else "cpu"
        answer = sum(peak["Total"] for device, peak in peaks.items() if device.type == kind)
    except Exception as error:
        traceback.print_exc()
        answer = f"{type(error).__name__}: {error}".splitlines()[0][:80]
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
