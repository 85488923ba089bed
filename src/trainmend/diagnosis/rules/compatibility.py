"""NVIDIA's tables of what runs with what. Versions that are not listed are not judged."""

from trainmend.diagnosis.case import Version

_ANY_MINOR = 99

# cuDNN release: the oldest and the newest CUDA that it was built for.
_CUDA_FOR_CUDNN: dict[Version, tuple[Version, Version]] = {
    (7, 0): ((8, 0), (9, 1)),
    (7, 1): ((8, 0), (9, 2)),
    (7, 2): ((8, 0), (9, 2)),
    (7, 3): ((9, 0), (10, 0)),
    (7, 4): ((9, 0), (10, 0)),
    (7, 5): ((9, 0), (10, 1)),
    (7, 6): ((9, 0), (10, 2)),
    (8, 0): ((10, 1), (11, 1)),
    **{(8, minor): ((10, 2), (11, _ANY_MINOR)) for minor in range(1, 8)},
    **{(8, minor): ((11, 0), (12, _ANY_MINOR)) for minor in (8, 9)},
    (9,): ((11, 0), (13, _ANY_MINOR)),
}
# Major compute capability: the first CUDA whose compiled code runs on it.
_FIRST_CUDA: dict[int, Version] = {7: (9, 0), 8: (11, 0), 9: (11, 8), 10: (12, 8), 12: (12, 8)}


def cudnn_supports(cudnn: Version, cuda: Version) -> bool | None:
    supported = _CUDA_FOR_CUDNN.get(cudnn) or _CUDA_FOR_CUDNN.get(cudnn[:1])
    return supported[0] <= cuda <= supported[1] if supported else None


def first_cuda_for(capability: Version) -> Version | None:
    # Paddle 1 prints compute capability 7.5 as "75".
    return _FIRST_CUDA.get(capability[0] if len(capability) > 1 else capability[0] // 10)


def driver_supports(driver: Version, cuda: Version) -> bool:
    """`driver` is the newest CUDA that it names. From CUDA 11 on, the major version is enough."""
    return driver[0] >= cuda[0] if cuda[0] >= 11 else driver >= cuda
