"""Who takes part: each method, at each budget if it takes one."""

from dataclasses import dataclass, field

MIB = 1 << 20
SURE_TO_BE_REFUSED = MIB
METHODS = {
    "trainmend": "trainmend run --memory, at each budget",
    "fast": "the same with --fast",
    "offload": "the same with --offload",
    "no-flag": "trainmend run, with no flag",
    "checkpoint": "checkpointing by hand, of every block",
    "checkpoint-alternate": "of every second block",
    "checkpoint-first": "of the first k blocks, with the least k that fits each budget",
    "save-on-cpu": "torch.autograd.graph.save_on_cpu; left out on the CPU",
    "compile": "torch.compile",
    "rockmate": "Rockmate, at each budget",
}


@dataclass(frozen=True)
class Budget:
    size: int
    note: str = ""
    negotiable: bool = True  # if it is refused, the smallest that would work is taken instead


@dataclass(frozen=True)
class Contender:
    method: str
    label: str
    budget: int | None = None
    negotiable: bool = False
    note: str = ""
    flags: tuple[str, ...] | None = None  # for `trainmend run`; None runs without trainmend
    peer: str | None = None  # a key of peers.PEERS
    options: dict = field(default_factory=dict)  # the peer's arguments
    compiles: bool = False

    @property
    def ours(self):
        return self.flags is not None


PLAIN = Contender("plain", "plain")


def budgets_for(baseline, options):
    shares = [
        Budget(
            baseline.fixed + int(share * baseline.activations),
            "fits anyway" if share > 1 else f"share {share:g}",
        )
        for share in options.share
    ]
    sizes = [Budget(size, negotiable=False) for size in options.budget]
    return shares + sizes + [Budget(SURE_TO_BE_REFUSED)] * options.smallest


def checkpointing(method, label, job, note="", **choice):
    return Contender(method, label, note=note, peer="checkpoint", options={"blocks": job.blocks, **choice})


def entries(method, job, budgets, baseline):
    """The contenders of any method but checkpoint-first, which takes a search."""
    match method:
        case "trainmend" | "fast" | "offload":
            flags = () if method == "trainmend" else (f"--{method}",)
            label, compiles = " ".join(("trainmend", *flags)), method == "fast"
            return [
                Contender(
                    method, label, budget.size, budget.negotiable, budget.note, flags, compiles=compiles
                )
                for budget in budgets
            ]
        case "no-flag":
            return [Contender(method, "trainmend, no flag", flags=())]
        case "checkpoint":
            return [checkpointing(method, "checkpoint every block", job)]
        case "checkpoint-alternate":
            return [checkpointing(method, "checkpoint every second block", job, stride=2)]
        case "save-on-cpu":
            return [Contender(method, "save_on_cpu", peer=method)]
        case "compile":
            return [Contender(method, "torch.compile", peer=method, compiles=True)]
        case "rockmate":
            return [
                Contender(
                    method,
                    "Rockmate",
                    budget.size,
                    note=budget.note,
                    peer=method,
                    options={"activations": budget.size - baseline.fixed},
                )
                for budget in budgets
                if budget.size > baseline.fixed
            ]
    raise ValueError(method)
