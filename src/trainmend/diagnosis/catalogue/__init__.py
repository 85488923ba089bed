"""Every cause: what it means, what to do and what not to, in both languages."""

from trainmend.diagnosis.catalogue import data, distributed, environment, gpu_memory, host_memory, job, model

CAUSES = {
    cause.name: cause
    for group in (gpu_memory, host_memory, data, model, environment, distributed, job)
    for cause in group.CAUSES
}
