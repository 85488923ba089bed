"""The workspace that cuDNN asks for, to run one pass of a convolution."""

from trainmend.cards import Card
from trainmend.frameworks.torch.standin.kernels.convolution_choice import first_workspace, shipped
from trainmend.frameworks.torch.standin.kernels.convolution_engines import Pass, Problem, buffers


def workspaces(kind: Pass, problem: Problem, card: Card) -> tuple[int, ...]:
    """The size that cuDNN asks for first, then the smaller ones that it makes do with.

    PyTorch goes down a list of dozens of engines. Most want the same copies, so only the steps down are kept.
    """
    problem, narrowing = _as_run_on(card, problem)
    first = first_workspace(kind, problem, shipped()[kind])
    own, sizes = buffers(problem), [first]
    lesser = [] if problem.channels_last or not _on_tensor_cores(problem) else ["aligned xyw"]
    if lesser and kind == "forward" and problem.dtype == "float32":
        lesser.append("aligned xw")  # TF32 kernels can write channels-first
    for name in lesser:
        if own[name] < 0.95 * sizes[-1]:
            sizes.append(own[name])
    return (*(size // narrowing for size in sizes), 0) if first else (0,)


def trial_workspace(kind: Pass, problem: Problem, card: Card) -> int:
    """With `cudnn.benchmark`, a convolution's first call takes enough to try every engine that applies."""
    first = workspaces(kind, problem, card)[0]
    own = buffers(problem)
    sizes = [first, own["plain xyw"]]
    if problem.dtype != "float32" or len(problem.image) > 2 or max(*problem.dilation, problem.groups) > 1:
        return max(sizes)
    down, across = problem.stride
    if kind == "data" and max(problem.kernel) > 1:
        if down * across == 1:
            sizes.append(own["fourier tiles"])
        else:  # the stride is folded into the channels
            folded = problem._replace(inputs=problem.inputs * down * across, image=problem.response)
            sizes.append(buffers(folded)["fourier tiles"] + own["plain xyw"])
    elif kind != "data" and down * across == 1 and problem.reach <= 256:
        sizes.append(own[f"fourier {kind}"])
    return max(sizes)


def _on_tensor_cores(problem: Problem) -> bool:
    return problem.item_size == 2 or (problem.dtype == "float32" and problem.tf32)


def _as_run_on(card: Card, problem: Problem) -> tuple[Problem, int]:
    """The nearest problem on the measured card, and how many times wider its numbers are.

    TF32 came with capability 8.0. Before 7.0 there are no tensor cores, so halves run as floats do.
    """
    if card.capability < (7, 0) and problem.item_size == 2:
        return problem._replace(dtype="float32", tf32=False), 2
    # The flag means nothing to the other types, which were measured with it on.
    tf32 = problem.dtype != "float32" or (problem.tf32 and card.capability >= (8, 0))
    return problem._replace(tf32=tf32), 1
