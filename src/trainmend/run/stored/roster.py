"""Picks the ranks out of all of a job's Python processes: launchers, workers, helpers and earlier stages."""

from collections.abc import Iterator, Sequence

from trainmend.run.node import Process
from trainmend.run.stored.doings import doing_of, own_frames
from trainmend.watched import Doing

_Key = tuple[str, int]


class Family:
    def __init__(self, processes: Sequence[Process]) -> None:
        by_age = sorted(processes, key=lambda process: process.record.started)
        self._by_pid = {_key(process): process for process in by_age}  # after `exec`, the later one
        self._workers: dict[_Key, list[Process]] = {}
        for worker in (each for each in self if each.record.role == "worker" and not each.gone_at):
            for key in self.ancestors(worker):
                self._workers.setdefault(key, []).append(worker)

    def __iter__(self) -> Iterator[Process]:
        return iter(self._by_pid.values())

    def ancestors(self, *processes: Process) -> set[_Key]:
        found: set[_Key] = set()
        for process in processes:
            key = process.record.machine, process.record.parent
            while key in self._by_pid and key not in found:
                found.add(key)
                key = key[0], self._by_pid[key].record.parent
        return found

    def workers_of(self, process: Process) -> list[Process]:
        return self._workers.get(_key(process), [])


def members(family: Family) -> list[Process]:
    """One process for each rank, in order; or the process that does the work, if there are no ranks."""
    jobs = _latest_stage([each for each in family if each.record.role == "job"], family)
    leading = [each for each in jobs if each.record.joined or _is_joining(each)]
    leading = leading or [each for each in jobs if each.record.has_trained]
    leading = leading or [each for each in jobs if each.record.framework and each.record.rank is not None]
    if not leading:
        above = family.ancestors(*filter(_is_at_work, jobs))
        working = [each for each in jobs if _is_at_work(each) and _key(each) not in above]
        launchers = [each for each in family if each.record.role == "launcher" and _is_joining(each)]
        return launchers or working or [each for each in jobs if not family.ancestors(each)]

    by_rank = {each.record.rank: each for each in leading if each.record.rank is not None}
    unranked = [each for each in leading if each.record.rank is None]
    keys, above = set(map(_key, leading)), family.ancestors(*leading)
    parents = {(each.record.machine, each.record.parent) for each in leading}
    world = max(each.record.world or 0 for each in leading)
    for each in jobs:
        record = each.record
        if _key(each) in keys | above or family.ancestors(each) & keys:
            continue
        if record.rank is not None:
            by_rank.setdefault(record.rank, each)
        elif (record.machine, record.parent) in parents and len(by_rank) + len(unranked) < world:
            unranked += [each] if record.framework and _is_at_work(each) else []  # spawned, and not yet told
    return [*(by_rank[rank] for rank in sorted(by_rank)), *unranked]


def _latest_stage(jobs: list[Process], family: Family) -> list[Process]:
    """A script may run one job after another, and a launcher may start its ranks again."""
    above = family.ancestors(*(each for each in jobs if each.record.framework))
    notable = [each for each in jobs if each.record.framework or each.record.failure or not _end(each)]
    leaves = [each for each in notable if _key(each) not in above]
    if not leaves:
        return jobs
    newest = max(each.record.started for each in leaves)
    began = min((each.record.started for each in leaves if (_end(each) or newest) >= newest), default=newest)
    return [each for each in jobs if (_end(each) or began) >= began]


def _end(process: Process) -> float | None:
    return process.record.ended or process.gone_at


def _is_joining(process: Process) -> bool:
    record = process.record
    stacks = (record.failure.stack if record.failure else (), process.last_stack, *record.threads[:1])
    return any(doing_of(stack)[0] is Doing.JOINING for stack in (*stacks, *process.sighting.threads[:1]))


def _is_at_work(process: Process) -> bool:
    """Unlike multiprocessing's own helpers."""
    record, stacks = process.record, (process.last_stack, *process.record.threads)
    return bool(record.framework or record.failure or any(map(own_frames, stacks)))


def _key(process: Process) -> _Key:
    return process.record.machine, process.record.pid
