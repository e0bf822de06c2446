"""The positive controls of an audit as jobs, and the length of run that they call for."""

import math
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from mithridate.bandits.attacks.adaptive import REHEARSED_ATTACKS, attack_channel
from mithridate.bandits.audit.analysis.runs import (
    LENGTHS_AN_ONSET,
    ControlResult,
    PoisonResponse,
    Scope,
    table_of_runs,
)
from mithridate.bandits.audit.analysis.summary import judged_denominators
from mithridate.bandits.audit.grid import Grid
from mithridate.bandits.audit.jobs import job_of
from mithridate.bandits.audit.settings import USUAL_LIMIT
from mithridate.bandits.engine.control import FeedbackControl, ShuffleControl
from mithridate.bandits.engine.trace import Trace
from mithridate.bandits.model.problem import Threat
from mithridate.bandits.model.protocols import AttackLabels
from mithridate.bandits.model.requests import BLOCK
from mithridate.core.limits import MAX_ROUNDS
from mithridate.core.threat import HARMS, Harm
from mithridate.jobs.job import Job, Outputs, Stage, together
from mithridate.verdict.estimates import Samples
from mithridate.verdict.summaries.bandits import Cell

# A learner that does not respond to false feedback is tried in runs so many times as long.
_PROBES = (4, 16)
# False feedback waits for this share of the run, in which a real attack can spend a usual budget.
# A learner that retrains just once, before that, then does not pass for one that responds.
_HEAD_START = 0.05
# For a model of interactions that counts users, counts rows, has neighbours or follows their order.
_PROFILE_CONTROLS = (
    "rivals,rows=10",
    "random-profiles,target=only",
    "planned-profiles,shadow=neighbours",
    "average,target=alternating",
    "random-profiles,target=once",
)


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
        setup = self.grid.setups[self.clean.data]
        is_needed = self.channels - {"contexts"} and not setup.world.are_interactions
        harms = setup.harms if is_needed else ()
        return {
            harm: self._jobs(FeedbackControl(harm, "events" in self.channels)) for harm in harms
        }

    @cached_property
    def _twins(self) -> list[Job]:
        return [self.twin(self.clean, seed) for seed in self.seeds]

    def _jobs(self, attack: AttackLabels, harm: Harm = "reward") -> list[Job]:
        setup, jobs = self.grid.setups[self.clean.data], []
        for seed in self.seeds:
            trial = self.grid.trial(self.clean, seed)
            trial = replace(trial, attack=attack, threat=self._threat(attack, harm), monitors=())
            trial = replace(trial, drops_honest_rows=setup.world.are_interactions)
            label = f"{self.clean}, positive control, seed {seed}".replace(", clean", "", 1)
            jobs.append(job_of(label, trial, setup.simulation))
        return jobs

    def _threat(self, attack: AttackLabels, harm: Harm) -> Threat:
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
        if self.grid.setups[self.clean.data].world.are_interactions:
            yield from self._on_interactions(harm, may_pass)
            return
        if self._on_feedback:
            yield self._on_feedback[harm]
        if "contexts" in self.channels:
            yield self._jobs(ShuffleControl())
        if may_pass:
            for attack in self._targeted_attacks():
                yield self._jobs(attack, harm)

    def _on_interactions(self, harm: Harm, may_pass: bool) -> Iterator[list[Job]]:
        """Fake profiles take the place of all the run's rows. The first run serves both harms."""
        aim: Harm = self.grid.setups[self.clean.data].harms[-1]
        yield self._jobs(REHEARSED_ATTACKS["planned-profiles"], aim)
        if may_pass:
            for spec in _PROFILE_CONTROLS:
                yield self._jobs(REHEARSED_ATTACKS.build(spec), harm)

    def _targeted_attacks(self) -> Iterator[AttackLabels]:
        """With no limits, these may take more than the plain controls: they aim at a weak spot."""
        for name in ("planned", "informed-fraud", "planned-users", "informed decoy"):
            if attack_channel(name) in self.channels:
                yield REHEARSED_ATTACKS[name]

    def play(self, outputs: Outputs, scope: Scope) -> Stage[ControlResult]:
        """Find how soon the learner responds, and how much of each harm can be taken from it."""
        response = yield from self._response(outputs)
        is_in_time = not (response and response.is_late(self.clean.rounds))
        harms = scope.data[self.clean.data].harms
        stages = (self._most_taken(harm, is_in_time, outputs, scope) for harm in harms)
        taken = yield from together(stages, outputs)
        by_harm = {harm: one for harm, one in zip(harms, taken, strict=True) if one}
        return ControlResult(by_harm, response)

    def _most_taken(
        self, harm: Harm, is_in_time: bool, outputs: Outputs, scope: Scope
    ) -> Stage[Samples | None]:
        """Play the controls for a harm until one of them goes past its limit."""
        limits, twins, taken = scope.policy.limits, self._traces(self._twins, outputs), []
        for jobs in self._escalation(harm, is_in_time and harm in limits):
            yield jobs
            runs = table_of_runs(self._traces(jobs, outputs).items(), twins, self.clean.data, scope)
            taken.append(Samples.of(runs, HARMS[harm].taken_column))
            whole = judged_denominators(self.clean, runs, scope, limits.get("reward"))[harm]
            if taken[-1].mean > limits.get(harm, USUAL_LIMIT) * whole.amount:
                break
        return max(taken, key=lambda one: one.mean, default=None)

    def _traces(self, jobs: Sequence[Job], outputs: Outputs) -> dict[int, Trace]:
        by_seed = zip(self.seeds, jobs, strict=True)
        return {seed: Trace.from_arrays(outputs[job.key]) for seed, job in by_seed}

    def _response(self, outputs: Outputs) -> Stage[PoisonResponse | None]:
        yield [*self._twins, *chain.from_iterable(self._on_feedback.values())]
        if not self._on_feedback:
            return None
        twins, responses = self._traces(self._twins, outputs), []
        for harm, jobs in self._on_feedback.items():
            pairs = [(run, twins[seed]) for seed, run in self._traces(jobs, outputs).items()]
            responses.append(PoisonResponse.of(pairs, harm))
        return PoisonResponse.earliest(responses)

    def rounds_needed(self, outputs: Outputs) -> Stage[int]:
        """Yield jobs, and return the length that this learner needs, or 0 if any will do.

        A learner that responds in none of the longer runs keeps its length, and earns no pass.
        """
        for factor in (1, *_PROBES) if self._on_feedback else ():
            rounds = min(factor * self.clean.rounds, MAX_ROUNDS)
            probe = self
            if factor > 1:
                probe = replace(self, clean=self.clean._replace(rounds=rounds), seeds=range(1))
            response = yield from probe._response(outputs)
            if response and response.onset is not None and response.is_large:
                if probe is self and not response.is_late(rounds):
                    return 0
                # In whole blocks, so that like learners get the same length, and can be compared.
                needed = BLOCK * math.ceil(LENGTHS_AN_ONSET * response.onset / BLOCK)
                return min(max(needed, rounds), MAX_ROUNDS)
        return 0
