"""Frameworks' words, and the neutral facts that they state. One table for each subject."""

from trainmend.logs.signatures import context, data, distributed, environment, memory, model, noise, process

SIGNATURES = (
    *memory.SIGNATURES,
    *data.SIGNATURES,
    *model.SIGNATURES,
    *environment.SIGNATURES,
    *distributed.SIGNATURES,
    *process.SIGNATURES,
    *context.SIGNATURES,
    *noise.SIGNATURES,
)
