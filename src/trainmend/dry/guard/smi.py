"""What `nvidia-smi` would say of the GPU that the script is shown, on a machine that has no such program."""

import re
import sys
from collections.abc import Sequence

_UUID = "GPU-00000000-0000-0000-0000-000000000000"


def has_gpu() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.is_available())


def answer(arguments: Sequence[str]) -> str:
    torch = sys.modules["torch"]
    name = torch.cuda.get_device_name(0)
    free, total = (size >> 20 for size in torch.cuda.mem_get_info(0))
    line = " ".join(arguments)
    if query := re.search(r"--query-([\w-]+)[= ](\S+)", line):
        facts = {
            **dict.fromkeys(("name", "gpu_name"), (name, "")),
            **dict.fromkeys(("uuid", "gpu_uuid"), (_UUID, "")),
            **dict.fromkeys(("utilization.gpu", "utilization.memory"), (0, " %")),
            **dict.fromkeys(("power.draw", "power.limit"), (100, " W")),
            "count": (1, ""),
            "compute_cap": ("{}.{}".format(*torch.cuda.get_device_capability(0)), ""),
            "memory.total": (total, " MiB"),
            "memory.free": (free, " MiB"),
            "memory.used": (total - free, " MiB"),
        }
        fields = query[2].split(",")
        cells = [facts.get(field, (0, "")) for field in fields]
        header = ", ".join(
            f"{field} [{unit.strip()}]" if unit else field
            for field, (_, unit) in zip(fields, cells, strict=True)
        )
        row = ", ".join(f"{value}{'' if 'nounits' in line else unit}" for value, unit in cells)
        return f"{header}\n" * ("noheader" not in line) + f"{row}\n" * (query[1] == "gpu")
    if "-q" in arguments:
        sizes = (("Total", total), ("Used", total - free), ("Free", free))
        rows = "".join(f"        {label:<34}: {size} MiB\n" for label, size in sizes)
        return f"GPU 00000000:00:00.0\n    FB Memory Usage\n{rows}"
    if "-L" in arguments or "--list-gpus" in arguments:
        return f"GPU 0: {name} (UUID: {_UUID})\n"
    return f"|   0  {name}  |  {total - free}MiB / {total}MiB  |  0%  Default  |\n"
