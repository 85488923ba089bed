"""Fit the forests that predict cuDNN's workspaces, and print their cross-validated accuracy.

    python benchmarks/truth/fit_convolutions.py [--folds 5]

Needs scikit-learn and no GPU. Each measured size is first read as one of the formulas of
convolution_engines.py. One forest then learns the family of the formula, and one for each family the rest.
"""

import argparse
import json
import lzma
import math
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import cudnn_cases
import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from trainmend.frameworks.torch.standin.kernels import convolution_choice as choice
from trainmend.frameworks.torch.standin.kernels.convolution_engines import Engine, Problem, buffers, partials

SWEEPS = Path(__file__).parent / "sweeps"
MEASURED_ON = "NVIDIA H200, PyTorch 2.11, cuDNN 9.19"
PASSES = ("forward", "data", "weight")
MIB, PAGE = 2**20, 4096
FAMILY_TREES, ENGINE_TREES = 21, 5


@dataclass
class Sample:
    kind: str
    problem: Problem
    size: int

    def __post_init__(self):
        self.features = choice.features(self.problem)
        self.buffers, self.partials = buffers(self.problem), partials(self.kind, self.problem)
        self.operands = sum(self.problem.operands())
        self.importance = 0.1 + 0.9 * min(1, self.operands / (32 * MIB)) ** 0.5  # small layers move no peak
        self.engine = None


def problem_of(case):
    def spread(values, neutral=1):
        return (neutral, *values) if len(values) == 1 else tuple(values)

    order = -1 if case["transposed"] else 1
    return Problem(
        case["batch"],
        *case["channels"][::order],
        *(spread(case["size"]), spread(cudnn_cases.output_size(case)))[::order],
        spread(case["kernel"]),
        spread(case["stride"]),
        spread(case["padding"], 0),
        spread(case["dilation"]),
        *(case[key] for key in ("groups", "dtype", "channels_last", "tf32", "deterministic")),
    )


def read_rows(name):
    return map(json.loads, lzma.decompress((SWEEPS / f"{name}.jsonl.xz").read_bytes()).splitlines())


def read_samples():
    """Where no operand is odd, a pass requests its result and then, if it needs one, its workspace."""
    samples = {kind: [] for kind in PASSES}
    for row in read_rows("convolutions"):
        case = row["case"]
        if row["phase"] != "tuned" and row["backend"].startswith("Cudnn") and not case["odd"]:
            kinds = ("data", "forward", "weight") if case["transposed"] else PASSES
            for name, kind in zip(PASSES, kinds, strict=True):
                asked = [*row[name], 0][1]
                size = asked[0] if isinstance(asked, list) else asked
                samples[kind].append(Sample(kind, problem_of(case), size))
    for row in read_rows("convolutions-in-jobs"):  # from harvest_convolutions.py
        problem = Problem(*(tuple(each) if isinstance(each, list) else each for each in row["problem"]))
        samples[row["kind"]].append(Sample(row["kind"], problem, row["size"]))
    return samples


def readings(sample):
    """Every engine that gives the measured size."""
    for name, size in sample.buffers.items():
        if (rest := sample.size - size) >= 0:
            yield Engine(name, "none", 0, rest)
            for partial, share in sample.partials.items():
                if partial == "each sample":
                    if name == "none" and max(sample.problem.kernel) == 1 and 0 <= rest - share < 1024:
                        yield Engine(name, partial, 1, rest - share)
                elif 256 < share <= rest and rest % share < min(PAGE, share / 4):
                    yield Engine(name, partial, *divmod(rest, share))


def label(samples):
    """Give each sample the reading whose parts are commonest among the others."""

    def setting(sample):
        layer = sample.problem
        return layer.channels_last, layer.groups > 1, min(layer.channels) < 8, layer.item_size, layer.tf32

    def rest(engine):
        return engine.partial, engine.splits, engine.fixed // PAGE

    def first_guess(sample, engine):
        usual = "none" if sample.problem.channels_last else "aligned xyw"
        simple = engine.fixed < 1024 and engine.partial in ("none", "each sample")
        return not simple, engine.fixed > 32 * MIB, engine.buffers != usual, engine.fixed >= PAGE

    def likelihood(sample, engine, owns, rests):
        own = owns[setting(sample), engine.buffers] - (engine.buffers == sample.engine.buffers)
        unseen = 10 / (1 + engine.splits) / (1 + engine.fixed // PAGE) / (1 + engine.fixed / (8 * MIB)) ** 3
        return (own + 0.05) * (rests[rest(engine)] - (rest(engine) == rest(sample.engine)) + unseen)

    options = [list(readings(sample)) for sample in samples]
    for sample, engines in zip(samples, options, strict=True):
        sample.engine = min(engines, key=lambda engine: first_guess(sample, engine))
    for _ in range(3):
        owns = Counter((setting(sample), sample.engine.buffers) for sample in samples)
        rests = Counter(rest(sample.engine) for sample in samples)
        for sample, engines in zip(samples, options, strict=True):
            sample.engine = max(engines, key=lambda engine: likelihood(sample, engine, owns, rests))


def family_of(sample):
    """Engines whose workspaces are of much the same size, whatever the layer, are one family."""
    engine = sample.engine
    if engine.partial == "each sample":
        return engine.partial
    if sample.buffers[engine.buffers] == sample.buffers["aligned xy"]:
        return "aligned xyw"
    return engine.buffers + "w" * engine.buffers.endswith(" xy")


def grow(forest, samples, targets, leaf):
    """The forest's trees as plain data. `leaf` numbers a leaf, given the samples in it."""
    values = np.array([sample.features for sample in samples])
    scaled = np.log1p(values)  # random thresholds must fall among the small values too
    forest.fit(scaled, targets, [sample.importance for sample in samples])

    def export(tree, node, members):
        if tree.children_left[node] < 0:
            return leaf([samples[index] for index in members])
        feature = int(tree.feature[node])
        column, low = values[members, feature], scaled[members, feature].astype("f4") <= tree.threshold[node]
        left = export(tree, tree.children_left[node], members[low])
        right = export(tree, tree.children_right[node], members[~low])
        if left == right:
            return left
        return [feature, between(int(column[low].max()), int(column[~low].min())), left, right]

    return [export(each.tree_, 0, np.arange(len(samples))) for each in forest.estimators_]


def between(low, high):
    """A threshold near the geometric middle, with few digits, so that the file packs well."""
    middle = min(high - 1, max(low, int(math.sqrt((low + 1) * (high + 1))) - 1))
    rounded = (int(float(f"{middle:.{digits}g}")) for digits in range(2, 20))
    return next(each for each in rounded if low <= each < high)


def fit_family(samples):
    numbers = {}

    def cost(engine, sample):
        error = abs(engine.size(sample.buffers, sample.partials) - sample.size)
        return sample.importance * (min(error / sample.operands, 2) + 0.01 * (error > 0))

    def leaf(members):
        likely = [engine for engine, _ in Counter(sample.engine for sample in members).most_common(6)]
        best = min(likely, key=lambda engine: sum(cost(engine, sample) for sample in members))
        return numbers.setdefault(best, len(numbers))

    def target(sample):
        rest = sample.size - sample.buffers[sample.engine.buffers]
        scale = math.log2(1 + rest / MIB) / 2, min(rest / sample.operands, 2), sample.size > 0
        return [*scale, *(0.5 * (sample.engine == engine) for engine in common)]

    common = [engine for engine, _ in Counter(sample.engine for sample in samples).most_common(16)]
    least_gain = 0.01 / len(samples)
    forest = ExtraTreesRegressor(ENGINE_TREES, min_impurity_decrease=least_gain, random_state=0)
    trees = grow(forest, samples, [target(sample) for sample in samples], leaf)
    return {"engines": list(numbers), "trees": trees}


def fit(samples):
    families = defaultdict(list)
    for sample in samples:
        families[family_of(sample)].append(sample)
    numbers = {name: number for number, name in enumerate(families)}

    def leaf(members):
        votes = Counter()
        for sample in members:
            votes[numbers[family_of(sample)]] += sample.importance
        return votes.most_common(1)[0][0]

    forest = ExtraTreesClassifier(
        FAMILY_TREES,
        criterion="entropy",
        max_features=None,
        min_impurity_decrease=2.2 / len(samples),
        random_state=0,
    )
    trees = grow(forest, samples, [family_of(sample) for sample in samples], leaf)
    return {"trees": trees, "families": [fit_family(members) for members in families.values()]}


def layer_of(sample):
    """A layer is held out whole: at every batch, image size and type, in every model that has it."""
    layer = sample.problem
    return layer.inputs, layer.outputs, layer.kernel, layer.stride, layer.groups


def validate(samples, folds):
    """Errors are shares of the layer's operands, over layers whose operands take 16 MiB or more."""
    fold_of = [zlib.crc32(repr(layer_of(sample)).encode()) % folds for sample in samples]
    errors, exact = [], []
    for fold in range(folds):
        forests = fit([sample for sample, its in zip(samples, fold_of, strict=True) if its != fold])
        for sample, its in zip(samples, fold_of, strict=True):
            if its == fold and sample.operands >= 16 * MIB:
                size = choice.first_workspace(sample.kind, sample.problem, forests)
                errors.append((size - sample.size) / sample.operands)
                exact.append(-size // 512 == -sample.size // 512)
    errors = np.array(errors)
    shares = {
        "same block": exact,
        "within 1%": abs(errors) <= 0.01,
        "within 10%": abs(errors) <= 0.1,
        "over 25% low": errors < -0.25,
        "over 25% high": errors > 0.25,
    }
    return f"{len(errors)} cases: " + ", ".join(f"{name} {np.mean(it):.1%}" for name, it in shares.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--folds", type=int, default=5, help="0 only fits")
    folds = parser.parse_args().folds
    passes = {}
    for kind, samples in read_samples().items():
        label(samples)
        passes[kind] = fit(samples)
        if folds:
            print(f"{kind}, on unseen layers,", validate(samples, folds), flush=True)
    text = json.dumps({"measured on": MEASURED_ON, "passes": passes}, separators=(",", ":"))
    choice.FORESTS.write_bytes(lzma.compress(text.encode(), preset=9 | lzma.PRESET_EXTREME))
