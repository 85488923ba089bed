"""Frameworks' words, and the neutral facts that they state. One table for each subject."""

from trainmend.logs.signatures import (
    checkpoints,
    distributed,
    downloads,
    files,
    gpu,
    gpu_memory,
    gradients,
    host_memory,
    libraries,
    noise,
    operators,
    process,
    program,
    progress,
    samples,
    settings,
    shapes,
    tensors,
    versions,
    whereabouts,
)

SYMPTOMS = tuple(
    signature
    for table in (
        *(gpu_memory, host_memory, files, samples, shapes, tensors, checkpoints, gradients),
        *(gpu, libraries, downloads, operators, distributed, program, process),
    )
    for signature in table.SIGNATURES
)
CONTEXT = (
    tuple(signature for table in (versions, settings, progress, noise) for signature in table.SIGNATURES)
    + gpu_memory.FIGURES
    + distributed.LAUNCHERS
    + whereabouts.SIGNATURES
)
SIGNATURES = SYMPTOMS + CONTEXT
