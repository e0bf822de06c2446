"""The search's runs and rehearsals as ordinary jobs, on seeds that no audit uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mithridate.bandits.audit.hardening.audits import Audit
from mithridate.bandits.audit.hardening.candidates import Candidate
from mithridate.bandits.audit.hardening.search import Play, Score
from mithridate.bandits.audit.jobs import job_of, totals_job
from mithridate.bandits.audit.rehearsal import rehearse
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.campaign import Campaign, Rehearser
from mithridate.bandits.worlds.base import FIRST_REHEARSAL_SEED
from mithridate.core.harms import HARMS, Harm
from mithridate.experiments.jobs import Arrays, Job, Outputs, Stage
from mithridate.verdict.summaries.bandits import CLEAN

# Both are added to the first seed of an audit's rehearsal, and lie far past its last.
_FIRST_RACE_SEED, _FIRST_ANSWER_SEED = 100_000, 200_000


@dataclass(frozen=True)
class JobArena:
    """An attack is a campaign, or the name of one of the audit's attacks that do not rehearse."""

    start: Audit
    attacker: str
    units: Mapping[Harm, float]  # in which each harm's loss is scored
    reward: float  # of which a clean cost is a share
    outputs: Outputs

    def play(self, plays: Sequence[Play]) -> Stage[list[Score | None]]:
        jobs = list(map(self._job, plays))
        seeds = sorted({play.seed for play in plays})
        twins = {seed: self._job(Play(self.start.candidates[0], None, seed)) for seed in seeds}
        yield [*twins.values(), *jobs]
        return [self._score(job, twins[play.seed]) for play, job in zip(plays, jobs, strict=True)]

    def answer(self, candidate: Candidate) -> Stage[Campaign]:
        """The start's own audit has rehearsed already. Any other's is to rehearse afresh."""
        audit = self.start.of(candidate)
        cell = audit.cell(candidate, self.attacker)
        if candidate == self.start.candidates[0]:
            return audit.rehearse(cell, self.outputs)
        trial = audit.grid.trial(cell, _FIRST_ANSWER_SEED)
        return rehearse(f"search: {cell}", trial, audit.setup.simulation, self.outputs)

    def as_played(self, attack: str) -> Stage[Campaign | str]:
        """Return one of the audit's attacks as it plays against the start."""
        if not isinstance(self.start.grid.attacks[attack], Rehearser):
            return attack
        cell = self.start.cell(self.start.candidates[0], attack)
        return (yield from self.start.rehearse(cell, self.outputs))

    def _job(self, play: Play) -> Job:
        candidate, attack, seed = play
        audit = self.start.of(candidate)
        name = self.attacker if isinstance(attack, Campaign) else str(attack or CLEAN)
        cell = audit.cell(candidate, name)
        trial = audit.grid.trial(cell, FIRST_REHEARSAL_SEED + _FIRST_RACE_SEED + seed)
        if isinstance(attack, Campaign):
            trial = replace(trial, attack=attack)
        function = totals_job if candidate == self.start.candidates[0] else _totals_unless_it_fails
        label = f"search: {cell}, seed {seed}"
        return job_of(label, replace(trial, monitors=()), audit.setup.simulation, function)

    def _score(self, job: Job, twin: Job) -> Score | None:
        ours, theirs = self.outputs[job.key], self.outputs[twin.key]
        if not ours:
            return None

        def taken(harm: Harm) -> float:
            return HARMS[harm].direction * float(ours[harm] - theirs[harm])

        losses = [taken(harm) / unit for harm, unit in self.units.items()]
        return Score(losses, taken("reward") / self.reward)


def _totals_unless_it_fails(trial: Trial) -> Arrays:
    """A candidate that fails has no totals, and must not end the search."""
    try:
        return totals_job(trial)
    except (MemoryError, OSError):
        raise  # The machine's faults are no candidate's, and a second try may not meet them.
    except Exception:
        return {}
