"""Allocations that failed, on the device and on the host."""

from trainmend.facts import Kind
from trainmend.logs.signatures.signature import SIZE, Signature

_NOT_FATAL = r"not a failure|not fatal|[Rr]etrying|[Ss]kipping"
_TENSORFLOW_TENSOR = r"shape ?\[(?P<shape>[\d,]{1,80})\] and type (?P<dtype>\w{1,12})"

SIGNATURES = (
    Signature(
        "pytorch-gpu-allocation",
        Kind.GPU_ALLOCATION_FAILED,
        ("CUDA out of memory", "HIP out of memory", "NPU out of memory", "XPU out of memory"),
        then=r"\.\s+Tried to",  # people write the first words too
        unless=_NOT_FATAL,
        figures=(
            rf"Tried to allocate (?:more than )?(?P<requested>{SIZE})",
            rf"total capaci?ty of (?P<capacity>{SIZE})",
            rf"(?P<capacity>{SIZE}) total capacity",
            rf"(?P<free>{SIZE}) (?:is )?free",
            rf"(?P<allocated>{SIZE}) (?:already allocated|is allocated by PyTorch)",
            rf"(?P<reserved>{SIZE}) reserved in total",
            rf"(?P<cached>{SIZE}) (?:cached|is reserved by PyTorch but unallocated)",
            rf"(?P<allowed>{SIZE}) allowed",
        ),
        reach=1000,
        says={"framework": "pytorch"},
    ),
    Signature(
        "pytorch-gpu-allocation-without-figures",
        Kind.GPU_ALLOCATION_FAILED,
        ("Error: CUDA out of memory", "Error: MPS backend out of memory"),
        unless=_NOT_FATAL,
        figures=(rf"Tried to allocate (?P<requested>{SIZE})",),
        says={"framework": "pytorch"},
    ),
    Signature(
        "paddle-gpu-allocation",
        Kind.GPU_ALLOCATION_FAILED,
        ("Out of memory error on GPU",),
        figures=(
            rf"Cannot allocate (?P<requested>{SIZE})",
            rf"(?P<device_used>{SIZE}) memory has been allocated",
            rf"available memory is only (?P<free>{SIZE})",
        ),
        says={"framework": "paddle"},
    ),
    Signature(
        "mindspore-device-allocation",
        Kind.GPU_ALLOCATION_FAILED,
        (
            "Memory isn't enough",
            "memory isn't enough",
            "Memory not enough",
            "is more than total mem size",
            "Error: Allocate memory failed",
        ),
        unless=r"\[WARNING\]",
        figures=(r"(?:alloc size:|required size\[) ?(?P<requested>\d{1,18})",),
        says={"framework": "mindspore"},
    ),
    Signature(
        "tensorflow-gpu-allocation",
        Kind.GPU_ALLOCATION_FAILED,
        ("OOM when allocating tensor",),
        unless=r"device:CPU|allocator (?:mkl)?cpu",
        figures=(_TENSORFLOW_TENSOR,),
        says={"framework": "tensorflow"},
    ),
    Signature(
        "tensorflow-allocator",
        Kind.GPU_ALLOCATION_FAILED,
        ("_bfc) ran out of memory trying to allocate",),
        then=rf" (?P<requested>{SIZE})",
        unless=_NOT_FATAL + "|host_bfc",
    ),
    Signature(
        "tensorflow-input-copy",
        Kind.GPU_ALLOCATION_FAILED,
        ("Dst tensor is not initialized",),
        says={"framework": "tensorflow", "phase": "upload"},
    ),
    Signature(
        "xla-allocation",
        Kind.GPU_ALLOCATION_FAILED,
        ("Out of memory while trying to allocate", "RESOURCE_EXHAUSTED: Failed to allocate request for"),
        unless=_NOT_FATAL,
        figures=(rf" (?P<requested>{SIZE})",),
    ),
    Signature(
        "cuda-allocation",
        Kind.GPU_ALLOCATION_FAILED,
        (
            "CUDA error: out of memory",
            "Cuda Error: out of memory",
            "cuda runtime error (2) : out of memory",
            "CUDA error(2), out of memory",
            "Cuda failure 2 'out of memory'",
            "Cuda failure 'out of memory'",
            "cudaErrorMemoryAllocation",
            "CUDA_ERROR_OUT_OF_MEMORY",
        ),
        # TensorFlow logs this while it probes for how much of the card it can take.
        unless=r"failed to allocate \d",
        says={"below_allocator": "yes"},
    ),
    Signature(
        "gpu-busy",
        Kind.GPU_BUSY,
        (
            "devices are busy or unavailable",
            "device(s) is/are busy or unavailable",
            "free memory size is less than half of total",
        ),
    ),
    Signature("reservation-failed", Kind.RESERVATION_FAILED, ("Insufficient GPU memory to allocation",)),
    Signature(
        "pytorch-cpu-allocation",
        Kind.HOST_ALLOCATION_FAILED,
        ("DefaultCPUAllocator: can't allocate memory", "DefaultCPUAllocator: not enough memory"),
        figures=(rf"you tried to allocate (?P<requested>{SIZE})",),
        says={"framework": "pytorch"},
    ),
    Signature(
        "tensorflow-cpu-allocation",
        Kind.HOST_ALLOCATION_FAILED,
        ("OOM when allocating tensor",),
        then=r"[^\n]{0,200}?(?:device:CPU|allocator (?:mkl)?cpu)",
        figures=(_TENSORFLOW_TENSOR,),
        says={"framework": "tensorflow"},
    ),
    Signature(
        "host-allocation",
        Kind.HOST_ALLOCATION_FAILED,
        (
            "std::bad_alloc",
            "[Errno 12]",
            "Fail to alloc memory of",
            "RESOURCE_EXHAUSTED: Out of memory allocating",
            "The paging file is too small",
            "页面文件太小",
        ),
        figures=(r"(?:memory of|allocating) (?P<requested>\d{1,18})",),
    ),
    Signature(
        "python-allocation",
        Kind.HOST_ALLOCATION_FAILED,
        ("MemoryError",),
        before=r"(?:(?<![\w.])(?<!except )|_Array)",
        then=r"(?![\w(])",
        figures=(rf"Unable to allocate (?P<requested>{SIZE})",),
    ),
    Signature(
        "onednn-primitive",
        Kind.CPU_KERNEL_FAILED,
        ("could not create a primitive", "could not execute a primitive"),
        then=r"(?! descriptor)",  # a descriptor fails for an unsupported shape or type, and allocates nothing
    ),
    Signature(
        "oom-killer",
        Kind.OOM_KILLED,
        (
            "Out of memory: Kill",
            "Memory cgroup out of memory",
            "oom-kill event",
            "oom_kill event",
            "invoked oom-killer",
            "OOMKilled",
            "OUT_OF_MEMORY ",
            ": Out Of Memory",
            "Exceeded job memory limit",
            "due to the node running low on memory",
            "The node was low on resource: memory",
        ),
        unless=r"OOMKilled\W{1,4}false|ERROR_OUT_OF_MEMORY",
    ),
    Signature(
        "shared-memory",
        Kind.SHARED_MEMORY_FULL,
        (
            "insufficient shared memory",
            "out of shared memory",
            "unable to write to file </torch_",
            "unable to allocate shared memory",
            "Error while creating shared memory segment",
            "failed to extend /dev/shm/",
        ),
    ),
)
