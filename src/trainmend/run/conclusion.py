"""From how a job ended to what the user is told."""

from collections.abc import Sequence

from trainmend.diagnosis import diagnose
from trainmend.diagnosis.result import Diagnosis
from trainmend.facts import Job, Refusal
from trainmend.language import Language
from trainmend.logs import Log, read_facts
from trainmend.run.records import Record
from trainmend.run.supervisor import Ending

_MEMORY_CAUSES = ("gpu-memory.activations", "gpu-memory.model-state", "host-memory.exhausted")


def conclude(
    ending: Ending, words: Sequence[str], budget: int | None, language: Language
) -> tuple[Diagnosis, Refusal | None]:
    record = ending.main_record()
    logs = [Log.from_text(ending.stderr, "stderr"), Log.from_text(ending.crashes, "stacks")]
    facts = read_facts(logs, allow_empty=True)
    facts.job = job = Job(
        status=ending.status if ending.status >= 0 else None,
        signal=-ending.status if ending.status < 0 else None,
        oom_killed=ending.oom_killed,
        framework=record.framework,
        command=tuple(words),
        budget=budget,
        squeezed=record.device == "cuda" and not record.declined,
    )
    diagnosis = diagnose(facts, language)
    refusal = _refusal(ending.records, budget, diagnosis.cause in _MEMORY_CAUSES) if budget else None
    if refusal:
        facts.job = job._replace(refusal=refusal)
        diagnosis = diagnose(facts, language)
    return diagnosis, refusal


def _refusal(records: list[Record], budget: int, out_of_memory: bool) -> Refusal | None:
    """One budget serves every rank, so the neediest decides."""
    refusals = [
        Refusal(record.device, budget, record.smallest, record.state)
        for record in records
        if record.device and record.smallest
    ]
    if not refusals and out_of_memory:  # the machine itself ran out before the first step was measured
        refusals = [
            Refusal(record.device, budget, record.needs_at_least, 0, at_least=True)
            for record in records
            if record.device and record.needs_at_least
        ]
    return max(refusals, key=lambda refusal: refusal.smallest, default=None)
