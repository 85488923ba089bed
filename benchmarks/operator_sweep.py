"""Check that replay is bit-exact for every differentiable operator in PyTorch's own test catalogue.

    python benchmarks/operator_sweep.py [--device cuda] [NAME...]

Each sample runs plainly, and again with every saved tensor dropped. Operators that differ between
two plain runs are left out. Exits with 1 if any output, gradient or generator state differs.
"""

import argparse
import itertools
import sys
import warnings
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from squeezing import outcome, squeezed

SAMPLES = 8


def job_for(operator, sample):
    def job():
        leaves = []

        def activation(tensor):
            if not tensor.requires_grad:
                return tensor.clone()
            leaves.append(tensor.detach().clone().requires_grad_())
            return leaves[-1] * torch.ones_like(tensor)  # saves something, so all that follows is on the tape

        given = (sample.input, sample.args, sample.kwargs)
        first, args, kwargs = tree_map_only(torch.Tensor, activation, given)
        results = [
            r
            for r in tree_leaves(operator.op(first, *args, **kwargs))
            if torch.is_tensor(r) and r.requires_grad
        ]
        loss = sum((result * torch.randn_like(result)).sin().abs().sum() for result in results)
        del first, args, kwargs, results
        return [loss, *torch.autograd.grad(loss, leaves, allow_unused=True)]

    return job


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    checked, samples, wrong = set(), 0, {}
    for operator, dtype in itertools.product(op_db, (torch.float32, torch.bfloat16, torch.complex64)):
        supported = operator.supports_autograd and dtype in operator.supported_backward_dtypes(args.device)
        if not supported or (args.names and operator.name not in args.names):
            continue
        for sample in itertools.islice(
            operator.sample_inputs(args.device, dtype, requires_grad=True), SAMPLES
        ):
            job = job_for(operator, sample)
            try:
                expected = outcome(job)
            except Exception:  # the sample does not suit this harness, with or without us
                continue
            if outcome(job) != expected:
                continue
            try:
                with squeezed(may_step_aside=True) as heard:
                    problem = "differs" if outcome(job) != expected else next(iter(heard.reasons), None)
            except Exception as error:
                problem = repr(error)
            checked.add(operator.full_name)
            samples += 1
            if problem:
                wrong[f"{operator.full_name} {dtype}"] = problem
    for name, problem in wrong.items():
        print(name, problem[:200])
    print(f"{len(checked)} operators, {samples} samples, {len(wrong)} wrong")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
