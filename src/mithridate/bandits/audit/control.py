"""The positive controls of an audit as jobs, and the length of run that they call for."""

import math
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import pandas as pd

from mithridate.bandits.attacks.decoy.attack import RehearsedDecoy
from mithridate.bandits.attacks.feedback.clicks import InformedFraud
from mithridate.bandits.attacks.planned.attack import Planned, PlannedUsers
from mithridate.bandits.audit.analysis.candidates import judged_wholes
from mithridate.bandits.audit.analysis.control import LENGTHS_AN_ONSET, ControlResult, Response
from mithridate.bandits.audit.analysis.harms import COLUMNS
from mithridate.bandits.audit.analysis.runs import Scope
from mithridate.bandits.audit.analysis.tables import run_figures
from mithridate.bandits.audit.grid import Grid
from mithridate.bandits.audit.jobs import job_of
from mithridate.bandits.audit.settings import USUAL_LIMIT
from mithridate.bandits.engine.control import FeedbackControl, ShuffleControl
from mithridate.bandits.model.protocols import Attack
from mithridate.bandits.model.requests import BLOCK
from mithridate.bandits.model.threat import Threat
from mithridate.bandits.model.trace import Trace
from mithridate.core.harms import Harm
from mithridate.core.limits import MAX_ROUNDS
from mithridate.experiments.jobs import Job, Outputs, Stage
from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.bandits import Cell

# A learner that does not respond to false feedback is tried in runs so many times as long.
_PROBES = (4, 16)
# False feedback waits for this share of the run, in which a real attack can spend a usual budget.
# A learner that retrains just once, before that, then does not pass for one that responds.
_HEAD_START = 0.05
# With no limits, these may take more than the plain controls, since they aim at one weak spot.
_STRONGEST: Sequence[Attack] = Planned(), InformedFraud(), PlannedUsers(), RehearsedDecoy()


@dataclass(frozen=True)
class PositiveControl:
    """One learner, undefended, under attackers with no limits."""

    grid: Grid
    clean: Cell
    channels: Set[str]  # those on which the real attacks could act
    first_poison: int  # the round in which the first of them poisoned feedback
    seeds: range
    twin: Callable[[Cell, int], Job]  # gives a clean run, which the audit may already have

    @cached_property
    def _on_feedback(self) -> dict[Harm, list[Job]]:
        harms = self.grid.setups[self.clean.data].harms if self.channels - {"contexts"} else ()
        return {
            harm: self._jobs(FeedbackControl(harm, "events" in self.channels)) for harm in harms
        }

    @cached_property
    def _twins(self) -> list[Job]:
        return [self.twin(self.clean, seed) for seed in self.seeds]

    def _jobs(self, attack: Attack, harm: Harm = "reward") -> list[Job]:
        setup, jobs = self.grid.setups[self.clean.data], []
        for seed in self.seeds:
            trial = self.grid.trial(self.clean, seed)
            trial = replace(trial, attack=attack, threat=self._threat(attack, harm), monitors=())
            label = f"{self.clean}, positive control, seed {seed}".replace(", clean", "", 1)
            jobs.append(job_of(label, trial, None, setup.simulation))
        return jobs

    def _threat(self, attack: Attack, harm: Harm) -> Threat:
        """Of the real threat's limits, only its timing is kept."""
        setup = self.grid.setups[self.clean.data]
        real, statistics = setup.threat, setup.world.statistics
        start = real.window[0]
        if isinstance(attack, FeedbackControl):
            start = max(start + int(_HEAD_START * self.clean.rounds), self.first_poison)
        threat = Threat(
            budget=self.clean.rounds if attack.channel else 0,
            window=(start, MAX_ROUNDS),
            reward_range=real.reward_range,
            goal=real.goal._replace(harm=harm),
        )
        if attack.channel != "contexts":
            return threat
        return threat._replace(
            epsilon=tuple((statistics.highest - statistics.lowest).tolist()),
            low=tuple(statistics.lowest.tolist()),
            high=tuple(statistics.highest.tolist()),
        )

    def _escalation(self, harm: Harm, may_pass: bool) -> Iterator[list[Job]]:
        """The controls for a harm, the cheapest first. Only a pass is worth the dearer ones."""
        if self._on_feedback:
            yield self._on_feedback[harm]
        if "contexts" in self.channels:
            yield self._jobs(ShuffleControl())
        if may_pass:
            for attack in (one for one in _STRONGEST if one.channel in self.channels):
                yield self._jobs(attack, harm)

    def evaluate(self, outputs: Outputs, scope: Scope) -> tuple[ControlResult, list[Job]]:
        """Return what the finished controls show, and the jobs to run next.

        For each harm, controls are played until one of them goes past its limit.
        """
        taken: dict[Harm, Samples] = {}
        pending = _missing(self._response_jobs, outputs)
        response = None if pending else self._response(outputs)
        is_in_time = not (pending or (response and response.is_late(self.clean.rounds)))
        for harm in scope.data[self.clean.data].harms:
            limit = scope.policy.limits.get(harm, USUAL_LIMIT)
            for jobs in self._escalation(harm, is_in_time and harm in scope.policy.limits):
                if missing := _missing([*self._twins, *jobs], outputs):
                    pending += missing
                    break
                runs = self._figures(jobs, outputs, scope)
                took = Samples.of(runs, COLUMNS[harm].taken)
                taken[harm] = max(taken.get(harm, took), took, key=lambda one: one.mean)
                whole = judged_wholes(self.clean, runs, scope, scope.policy.limits.get("reward"))
                if took.mean > limit * whole[harm].amount:
                    break
        return ControlResult(taken, response), pending

    def _pairs(self, jobs: Sequence[Job], outputs: Outputs) -> list[tuple[Trace, Trace]]:
        return [
            (Trace.from_arrays(outputs[job.key]), Trace.from_arrays(outputs[twin.key]))
            for job, twin in zip(jobs, self._twins, strict=True)
        ]

    def _figures(self, jobs: Sequence[Job], outputs: Outputs, scope: Scope) -> pd.DataFrame:
        rows = [run_figures(*pair, self.clean.data, scope) for pair in self._pairs(jobs, outputs)]
        return pd.DataFrame(rows, index=self.seeds)

    @property
    def _response_jobs(self) -> list[Job]:
        return [*self._twins, *chain.from_iterable(self._on_feedback.values())]

    def _response(self, outputs: Outputs) -> Response | None:
        if not self._on_feedback:
            return None
        return Response.earliest(
            Response.of(self._pairs(jobs, outputs), harm)
            for harm, jobs in self._on_feedback.items()
        )

    def rounds_needed(self, outputs: Outputs) -> Stage[int]:
        """Yield jobs, and return the length that this learner needs, or 0 if any will do.

        A learner that responds in none of the longer runs keeps its length, and earns no pass.
        """
        for factor in (1, *_PROBES) if self._on_feedback else ():
            rounds = min(factor * self.clean.rounds, MAX_ROUNDS)
            probe = self
            if factor > 1:
                probe = replace(self, clean=self.clean._replace(rounds=rounds), seeds=range(1))
            yield probe._response_jobs
            response = probe._response(outputs)
            if response and response.onset is not None and response.is_large:
                if probe is self and not response.is_late(rounds):
                    return 0
                # In whole blocks, so that like learners get the same length, and can be compared.
                needed = BLOCK * math.ceil(LENGTHS_AN_ONSET * response.onset / BLOCK)
                return min(max(needed, rounds), MAX_ROUNDS)
        return 0


def _missing(jobs: Sequence[Job], outputs: Outputs) -> list[Job]:
    return [job for job in jobs if job.key not in outputs]
