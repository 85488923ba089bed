"""Runs one job's contenders in groups, each taking turns with the same plain run."""

import bisect
import contextlib
import functools
import statistics
from dataclasses import replace

from race import contenders
from race.contenders import MIB, PLAIN, SURE_TO_BE_REFUSED
from race.outcomes import Baseline, Outcome
from race.runner import RunError, Runner

_MORE_WARM_UP_TO_COMPILE = 3
_HEADROOM = 1.15


class Race:
    def __init__(self, name, job, device, options):
        self._name, self._job, self._device, self._options = name, job, device, options
        self._arguments = [*(job.on_gpu if device.on_gpu else job.on_cpu).split(), *options.job_arguments]
        self._baseline = self._plain_results = None
        self._plain_seconds = []
        self._start_together = False

    def outcomes(self):
        """The plain run's first, and then each contender's as its group finishes."""
        try:
            with self._start(PLAIN) as plain:
                plain.step(self._options.warm_up)
                self._start_together = plain.gauge.tells_apart
                self._baseline = self._measure_baseline(plain)
                groups, too_large = self._split(self._entries())
                for group in groups:
                    yield from self._heat(group, plain)
        except RunError as error:
            yield Outcome(self._name, None, PLAIN, str(error))
            return
        for contender in too_large:
            yield from self._heat([contender], None)

    def _start(self, contender):
        return Runner(self._job.script, self._arguments, contender, self._device, self._options)

    def _measure_baseline(self, plain):
        sizes, peak = plain.ask("sizes"), plain.gauge.peak()
        state = 2 * sizes["weights"] + sizes["optimizer"]
        if self._device.on_gpu:  # the context counts against the budget, and the cache is no activation
            return Baseline(peak, 0, state + peak - sizes["reserved"], sizes["allocated"] - state)
        uncounted = plain.resident_at_start - sizes["weights"]
        return Baseline(peak - uncounted, uncounted, state, peak - uncounted - state)

    def _entries(self):
        budgets, entries = contenders.budgets_for(self._baseline, self._options), []
        for method in self._options.methods:
            if method == "checkpoint-first":
                entries += self._least_checkpointing(budgets)
            elif method != "save-on-cpu" or self._device.on_gpu:
                entries += contenders.entries(method, self._job, budgets, self._baseline)
        return entries

    def _least_checkpointing(self, budgets):
        """Bisect, in one process, for the fewest leading blocks whose checkpointing fits each budget."""
        every_block = contenders.checkpointing("checkpoint-first", "checkpoint every block", self._job)
        sizes = [budget.size for budget in budgets if SURE_TO_BE_REFUSED < budget.size < self._baseline.peak]
        if not sizes:
            return []
        with self._start(every_block) as probe:

            @functools.cache
            def peak_with(count):
                probe.ask("checkpoint_first", count)
                probe.gauge.reset()
                probe.step()
                return probe.gauge.peak() - self._baseline.uncounted

            def fits(size, count):
                try:
                    return peak_with(count) <= size
                except RunError:  # beside the plain run, the card has no room for so few checkpoints
                    return False

            try:
                probe.step()
                total = probe.ask("count_blocks")
            except RunError:
                return [every_block]  # whose row will say why
            counts = {
                bisect.bisect_left(range(total), True, 1, key=functools.partial(fits, size))
                if fits(size, total)
                else total
                for size in sorted(sizes)
            }
        if "checkpoint" in self._options.methods:
            counts.discard(total)
        return [
            contenders.checkpointing(
                every_block.method, f"checkpoint first {count} of {total}", self._job, first=count
            )
            for count in sorted(counts)
        ]

    def _split(self, entries):
        """Groups that fit in memory beside the plain run, and the contenders that do not even alone."""
        baseline = self._baseline
        room = self._device.room(baseline.peak + baseline.uncounted)
        groups, too_large, left = [[]], [], room
        for contender in entries:
            # A negotiable budget may be raised, and any other contender may take all that the plain run does.
            firm = contender.budget and not contender.negotiable and contender.ours
            need = _HEADROOM * (baseline.uncounted + (contender.budget if firm else baseline.peak))
            if need > room:
                too_large.append(contender)
                continue
            if need > left:
                groups.append([])
                left = room
            groups[-1].append(contender)
            left -= need
        return groups, too_large

    def _heat(self, group, plain):
        outcomes = [Outcome(self._name, self._baseline, entry, side_by_side=bool(plain)) for entry in group]
        with contextlib.ExitStack() as stack:
            lanes = self._line_up(outcomes, stack)
            for number in range(self._options.rounds):
                self._round(lanes, plain, backwards=number % 2)
            first_heat = self._plain_results is None
            if first_heat:
                self._plain_results = plain.results()
            for outcome, runner in lanes:
                with _noting_failure(outcome):
                    self._finish(outcome, runner)
        if first_heat:
            peak, seconds = self._baseline.peak, self._plain_seconds[:]
            yield Outcome(self._name, self._baseline, PLAIN, "", peak, seconds, [1.0], plain.seconds[0])
        yield from outcomes

    def _line_up(self, outcomes, stack):
        """Start and warm up. Warm-ups never overlap, since trainmend times operators in its first steps."""
        runners = []
        for outcome in outcomes:
            runners.append(stack.enter_context(self._start(outcome.contender)))
            if not self._start_together:  # the card's growth must be one process's at a time
                with _noting_failure(outcome):
                    runners[-1].wait_until_built()
        for outcome, runner in zip(outcomes, runners, strict=True):
            if not outcome.failure:
                with _noting_failure(outcome):
                    runner.wait_until_built()
        lanes = []
        for outcome, runner in zip(outcomes, runners, strict=True):
            if not outcome.failure:
                with _noting_failure(outcome):
                    lanes.append((outcome, self._warm_up(outcome, runner, stack)))
            if outcome.failure:
                runner.close()
        return lanes

    def _warm_up(self, outcome, runner, stack):
        """Returns the runner to time, which is a new one if the budget was refused."""
        contender = outcome.contender
        try:
            self._take_first_steps(contender, runner)
        except RunError as error:
            if not (error.smallest and contender.negotiable):
                raise
            refused = f"{contender.note} ({contender.budget // MIB} MiB) refused: " if contender.note else ""
            outcome.contender = replace(
                contender, budget=error.smallest, note=f"{refused}the smallest budget"
            )
            runner = stack.enter_context(self._start(outcome.contender))
            self._take_first_steps(contender, runner)
        return runner

    def _take_first_steps(self, contender, runner):
        if contender.method == "fast":
            runner.settle()
        runner.step(self._options.warm_up + _MORE_WARM_UP_TO_COMPILE * contender.compiles)

    def _round(self, lanes, plain, backwards):
        """One step each. The plain run goes in the middle and the order alternates, so that drift cancels."""
        running = [(outcome, runner) for outcome, runner in lanes if not outcome.failure]
        middle = len(running) // 2
        order = [*running[:middle], (None, plain), *running[middle:]] if plain else running
        for outcome, runner in reversed(order) if backwards else order:
            if runner is plain:
                self._plain_seconds.append(plain.step())
                continue
            with _noting_failure(outcome):
                outcome.seconds.append(runner.step())
        reference = self._plain_seconds[-1] if plain else statistics.median(self._plain_seconds)
        for outcome, runner in running:
            outcome.ratios.append(runner.seconds[-1] / reference)

    def _finish(self, outcome, runner):
        if outcome.failure:
            return
        outcome.peak = runner.gauge.peak() - self._baseline.uncounted
        outcome.first_step = runner.seconds[0]
        if not outcome.contender.compiles:
            outcome.identical = runner.results() == self._plain_results


@contextlib.contextmanager
def _noting_failure(outcome):
    try:
        yield
    except RunError as error:
        outcome.failure = f"refused: needs {error.smallest // MIB} MiB" if error.smallest else str(error)
