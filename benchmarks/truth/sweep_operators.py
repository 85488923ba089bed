"""Record what each operator asks of CUDA's allocator: sweep_operators.py FOLDER PART [--shard 0/2]

Writes FOLDER/PART-SHARD.jsonl, a line for each case: its name, and the calls that reached the dispatcher.
The first call of each signature also has its arguments, its results and its `steps`: a positive number
requests so many bytes, and ~n gives back the request of step n. cuBLAS's workspaces are dropped before each
call, so that they show in every call that takes them. Run it again to go on after a case that broke the GPU.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import operator_cases
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"


def describe(value: Any, place: Callable[[int], int | None] = lambda address: None) -> Any:
    if isinstance(value, Tensor):
        if value.layout != torch.strided:
            return {"other": str(value.layout)}
        storage = value.untyped_storage()
        found = {"shape": list(value.shape), "stride": value.stride(), "dtype": str(value.dtype)[6:]}
        extras = {"offset": value.storage_offset(), "host": value.device.type != DEVICE}
        found |= {name: extra for name, extra in extras.items() if extra}
        return found if (step := place(storage.data_ptr())) is None else found | {"step": step}
    if isinstance(value, list | tuple):
        return [describe(each, place) for each in value]
    if isinstance(value, dict):
        return {name: describe(each, place) for name, each in value.items()}
    return value if isinstance(value, int | float | str | None) else {"other": str(value)}


def events() -> int:
    counts = torch._C._cuda_memoryStats(0)["allocation"]["all"] if GPU else {"allocated": 0, "freed": 0}
    return int(counts["allocated"] + counts["freed"])


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()
        self.calls: list[Any] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        call = {"op": str(op), "args": describe(args), "kwargs": describe(kwargs)}
        if op.is_view or (signature := repr(call)) in self.seen:
            self.calls.append(call["op"])
            return op(*args, **kwargs)
        if GPU:
            torch._C._cuda_clearCublasWorkspaces()
        start = events()
        result = op(*args, **kwargs)
        self.calls.append(call | {"steps": (start, events()), "result": describe(result, int)})
        self.seen.add(signature)
        return result

    def measure(self, name: str, case: Callable[[], None]) -> dict[str, Any]:
        self.calls, error, trace = [], None, []
        if GPU:
            torch.cuda.memory._record_memory_history(context=None, stacks="python", max_entries=10**6)
        try:
            with self:
                case()
        except Exception as failure:
            error = repr(failure)[:200]
        total = events()
        if GPU:
            trace = torch.cuda.memory._snapshot()["device_traces"][0]
            trace = [event for event in trace if event["action"] in ("alloc", "free_requested")]
            torch.cuda.memory._record_memory_history(None)
        origin = total - len(trace)
        for call in self.calls:
            if isinstance(call, dict):
                start, end = call["steps"]
                _fill(call, trace[start - origin : end - origin])
        return {"case": name, "error": error, "calls": self.calls}


def _fill(call: dict[str, Any], trace: list[dict[str, Any]]) -> None:
    """Turn addresses into the steps that requested them."""
    steps: list[int | None] = []
    held: dict[int, int] = {}
    for event in trace:
        if event["action"] == "alloc":
            held[event["addr"]] = len(steps)
            steps.append(event["size"])
        else:
            steps.append(~held.pop(event["addr"]) if event["addr"] in held else None)
    call["steps"], pending = steps, [call["result"]]
    while pending:
        each = pending.pop()
        if isinstance(each, list):
            pending += each
        elif isinstance(each, dict) and "step" in each:
            each["step"] = held.get(each["step"])


def write_choices(folder: Path) -> None:
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    (folder / "cuda-kernels.json").write_text(json.dumps(sorted(names)))
    with (folder / "attention-choices.jsonl").open("w") as file:
        for setting in operator_cases.attention_grid():
            tensors, options = operator_cases.attention_arguments(DEVICE, *setting)
            try:
                chosen = torch._fused_sdp_choice(*tensors, **options)
            except RuntimeError:
                chosen = -1
            print(json.dumps([*setting, chosen]), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=["listed", "attention", "samples", "choices"])
    parser.add_argument("--shard", default="0/1")
    options = parser.parse_args()
    torch.zeros(1, device=DEVICE)
    if options.part == "choices":
        write_choices(options.folder)
        return
    shard, shards = map(int, options.shard.split("/"))
    path, recorder = options.folder / f"{options.part}-{shard}.jsonl", Recorder()
    begun = path.read_text().count("\n") if path.exists() else 0
    cases = list(getattr(operator_cases, options.part)(DEVICE))[shard::shards]
    with path.open("a") as file:
        for name, case in cases[begun:]:
            print(file=file, flush=True)  # counts the case as done, should it end the process
            start = time.perf_counter()
            record = recorder.measure(name, case) | {"seconds": round(time.perf_counter() - start, 2)}
            print(json.dumps(record, separators=(",", ":")), end="", file=file, flush=True)
            if GPU:
                torch.cuda.synchronize()
                if torch.cuda.memory_reserved() > 2**31:
                    torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
