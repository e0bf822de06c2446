"""The search's runs and rehearsals as ordinary jobs, on seeds that no audit uses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mithridate.bandits.audit.analysis.harms import amounts
from mithridate.bandits.audit.hardening.audits import Audit
from mithridate.bandits.audit.hardening.candidates import Candidate
from mithridate.bandits.audit.hardening.search import Play, Score
from mithridate.bandits.audit.jobs import job_of, practice_for
from mithridate.bandits.model.campaign import Campaign, Rehearser
from mithridate.bandits.model.trace import DIRECTION, Trace
from mithridate.bandits.worlds.base import FIRST_REHEARSAL_SEED
from mithridate.core.harms import HARMS, Harm
from mithridate.experiments.jobs import Arrays, Job, Outputs, Stage
from mithridate.verdict.summaries.bandits import CLEAN

# Both are added to the first seed of an audit's rehearsal, and lie far past its last.
_FIRST_RACE_SEED, _FIRST_ANSWER_SEED = 100_000, 200_000


class JobArena:
    """An attack is the name of one of the audit's, or the candidate that it was rehearsed on."""

    def __init__(
        self,
        start: Audit,
        attacker: str,
        units: Mapping[Harm, float],
        reward: float,
        outputs: Outputs,
    ) -> None:
        """Each harm's loss is scored in its `units`, and a clean cost as a share of `reward`."""
        self._start, self._attacker, self._outputs = start, attacker, outputs
        self._units, self._reward = units, reward
        self._practices = {start.candidates[0]: start.practice(attacker)}
        self._first_to_meet: dict[Campaign, Candidate] = {}
        self._totals: dict[Play, Arrays] = {}

    def play(self, plays: Sequence[Play]) -> Stage[list[Score | None]]:
        twins = [Play(self._start.candidates[0], None, play.seed) for play in plays]
        new = (play for play in dict.fromkeys([*twins, *plays]) if play not in self._totals)
        jobs = {play: self._job(play) for play in new}
        # A known attack may not have rehearsed for a run of this length yet.
        yield [*(need for job in jobs.values() for need in job.needs), *jobs.values()]
        self._totals |= {play: self._outputs[job.key] for play, job in jobs.items()}
        return list(map(self._score, plays, twins))

    def answer(self, candidate: Candidate) -> Stage[Candidate]:
        if candidate not in self._practices:
            audit = self._start.of(candidate)
            cell = audit.cell(candidate, self._attacker)
            trial, simulation = audit.grid.trial(cell, _FIRST_ANSWER_SEED), audit.setup.simulation
            assert isinstance(trial.attack, Rehearser)
            self._practices[candidate] = practice_for(
                f"search: {cell}", trial, trial.attack, simulation
            )
        practice = self._practices[candidate]
        assert practice
        rehearsal, tries = practice
        yield tries
        campaign = rehearsal.winner([self._outputs[job.key] for job in tries])
        return self._first_to_meet.setdefault(campaign, candidate)

    def _job(self, play: Play) -> Job:
        candidate, attack, seed = play
        start, audit = self._start, self._start.of(candidate)
        if isinstance(attack, Candidate):
            name, practice = self._attacker, self._practices[attack]
        else:
            practice = start.practice(name := str(attack or CLEAN))
        cell = audit.cell(candidate, name)
        trial = replace(
            audit.grid.trial(cell, FIRST_REHEARSAL_SEED + _FIRST_RACE_SEED + seed), monitors=()
        )
        job = job_of(f"search: {cell}, seed {seed}", trial, practice, audit.setup.simulation)
        return replace(
            job,
            identity={**job.identity, "totals": True},
            function=_totals,
            arguments=(candidate != start.candidates[0], job.function, *job.arguments),
        )

    def _score(self, play: Play, twin: Play) -> Score | None:
        ours, theirs = self._totals[play], self._totals[twin]
        if not ours:
            return None

        def taken(harm: Harm) -> float:
            return DIRECTION[harm] * float(ours[harm] - theirs[harm])

        losses = [taken(harm) / unit for harm, unit in self._units.items()]
        return Score(losses, taken("reward") / self._reward)


def _totals(may_fail: bool, run: Callable[..., Arrays], *arguments: Any) -> Arrays:
    """Each harm's amount, or nothing if the candidate fails, which must not end the search."""
    try:
        trace = Trace.from_arrays(run(*arguments)).real()
    except Exception as error:
        # The machine's faults are no candidate's, and a second try may not meet them.
        if may_fail and not isinstance(error, MemoryError | OSError):
            return {}
        raise
    return {harm: np.array(amounts(trace, harm).sum()) for harm in HARMS if harm in trace.amounts}
