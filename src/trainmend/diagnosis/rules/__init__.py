"""From a case to a finding. Most symptoms mean one cause; the rules here are for those that need thought."""

from collections.abc import Callable

from trainmend.diagnosis.case import Case
from trainmend.diagnosis.finding import Finding
from trainmend.diagnosis.rules import (
    budget,
    errors,
    gpu_library,
    gpu_memory,
    host_memory,
    process,
    silence,
    tensors,
)
from trainmend.diagnosis.symptoms import SYMPTOMS, Weight
from trainmend.facts import Fact, Kind

_RULES: dict[Kind, Callable[[Case, Fact], Finding]] = {
    Kind.GPU_ALLOCATION_FAILED: gpu_memory.allocation_failed,
    Kind.HOST_ALLOCATION_FAILED: host_memory.allocation_failed,
    Kind.CPU_KERNEL_FAILED: host_memory.kernel_failed,
    Kind.OOM_KILLED: lambda case, _: host_memory.killed(case, by_oom_killer=True),
    Kind.KILLED: lambda case, _: host_memory.killed(case, by_oom_killer=False),
    Kind.SHAPES_DIFFER: tensors.shapes_differ,
    Kind.EMPTY_TENSOR: tensors.empty_tensor,
    Kind.GPU_LIBRARY_FAILED: gpu_library.call_failed,
    Kind.DEVICE_ASSERTION: errors.device_assertion,
    Kind.ILLEGAL_ACCESS: errors.illegal_access,
    Kind.COLLECTIVE_TIMED_OUT: errors.collective_timed_out,
    Kind.READER_FAILED: errors.reader_failed,
    Kind.INTERRUPTED: process.stopped,
    Kind.CANCELLED: process.stopped,
    Kind.PEER_FAILED: errors.peer_failed,
    Kind.PATH_MISSING: errors.path_missing,
    Kind.CRASHED: lambda case, _: process.crashed(case),
}


def decide(case: Case) -> Finding:
    if case.job.refusal:
        return budget.refused(case, case.job.refusal)
    if finding := process.by_exit(case):
        return finding
    if not case.failure:
        return silence.no_failure_shown(case)
    if not case.symptom:
        return errors.exception(case, case.failure)
    meaning = SYMPTOMS[case.symptom.kind]
    rule = _RULES.get(case.symptom.kind)
    finding = rule(case, case.symptom) if rule else Finding(meaning.cause, meaning.confidence)
    if case.failure.weight is Weight.LOGGED:
        if finding.confidence == "certain":  # the job may have handled what it only logged
            finding.confidence = "likely"
        if raised := case.failure.raised:
            finding.evidence.insert(0, raised.source)
    return finding
