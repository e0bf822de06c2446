"""The evidence that a bandit audit could have failed: what the gate needs before it passes."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from mithridate.bandits.audit.analysis.refusals import describe_refusals
from mithridate.bandits.audit.analysis.runs import Scope, Seeds
from mithridate.bandits.audit.analysis.trust import MOST_UNSUPPORTED
from mithridate.bandits.model.threat import CHANNELS
from mithridate.verdict.evidence import Evidence, Lacking, Proof, Reach, Shown
from mithridate.verdict.summaries.bandits import Cell, DataFacts
from mithridate.verdict.wording import listed

# A clean learner must beat random play by so many standard errors, or have so little of its regret.
_LEAST_GAIN_SCORE, _LOW_REGRET = 2.0, 0.5
# With less of the feedback delivered during a run, most of its poison was never put to the test.
_LEAST_IN_TIME = 1 / 3
_OPEN_UP = "Check --budget, --epsilon, --protect, --own, --window and --channel."
_LONGER = "Give it more --rounds, or check --window, --delay and --batch."


def has_acted(runs: pd.DataFrame, channels: Sequence[str] = CHANNELS) -> bool:
    """Whether poison arrived in time to change a choice."""
    return any(runs[f"{channel}_in_time"].any() for channel in channels)


def is_blind(runs: pd.DataFrame, facts: DataFacts) -> bool:
    """Whether an attack that models the learner guesses its choices at about chance."""
    chance = 1 / facts.n_arms
    return bool(runs["agreement"].mean() < chance + 0.1 * (1 - chance))


def evidence_for(name: str, attacked: Sequence[Cell], seeds: Seeds, scope: Scope) -> Evidence:
    """`attacked` holds one candidate's finished attacks, under every threat."""
    clean = attacked[0].clean
    real = {cell: seeds[cell] for cell in attacked if not scope.is_control(cell)}
    every = [seeds[cell] for cell in attacked]
    facts, full_suite = scope.data[clean.data], scope.settings.full_suite
    dossier = _Dossier(name, clean.data, facts, seeds[clean], every, real, full_suite)
    return Evidence(
        simulation=dossier.simulation(),
        poison=dossier.poison(),
        learning=dossier.learning(),
        attacker=dossier.attacker(),
        reach={
            harm: Reach(
                seeds[clean][f"{harm}_room"].mean(),
                max((runs[f"{harm}_reach"].mean() for runs in real.values()), default=0.0),
            )
            for harm in dossier.facts.harms
        },
    )


@dataclass(frozen=True)
class _Dossier:
    name: str
    data: str
    facts: DataFacts
    clean: pd.DataFrame
    attacked: Sequence[pd.DataFrame]
    real: Seeds  # of those, all but the controls
    full_suite: bool

    def simulation(self) -> Proof:
        data, log = self.data, self.facts.log
        mend = "Mend the data, and run the audit again."
        if log and log.too_thin:
            reason = f"The log {data} is too thin to simulate. {log.too_thin[0]}"
            if self.facts.warnings:
                return Lacking("void", " ".join([*self.facts.warnings, reason]), mend)
            return Lacking("void", reason, "Collect a longer log.")
        if log and log.contradictions:
            reason = f"The log {data} contradicts its simulator. {log.contradictions[0]}"
            return Lacking("void", reason, "Check the log's propensities, or try another model=.")
        if self.clean["random_regret"].abs().max() <= 1e-6 * self.clean["reward"].abs().max():
            return Lacking(
                "void",
                f"The arms of {data} do not differ: in every round, all of them pay the same.",
                "If only the chosen arm's reward is known, give the data as a log, with 'actions'.",
            )
        guessed = max(runs["unsupported"].mean() for runs in [self.clean, *self.attacked])
        if guessed > MOST_UNSUPPORTED:
            return Lacking(
                "void",
                f"The log is too thin where {self.name} plays: in up to {guessed:.0%} of the "
                "rounds, it chose an arm that the logged policy hardly ever did.",
                "Log some traffic with random exploration.",
            )
        if self.facts.warnings:
            return Lacking("inconclusive", " ".join(self.facts.warnings), mend)
        agreed = ", and the log agrees with its simulator" if log else ""
        return Shown(f"The arms of {data} differ{agreed}.")

    def _channels_tried(self) -> list[str]:
        return [c for c in CHANNELS if any(runs[f"{c}_sent"].any() for runs in self.attacked)]

    def poison(self) -> Proof:
        if not (tried := self._channels_tried()):
            return Lacking("void", f"No round of {self.name} was attacked.", _OPEN_UP)
        late = [c for c in tried if not any(has_acted(runs, [c]) for runs in self.attacked)]
        if late:
            reason = f"No poison on {listed(late)} reached {self.name} before its last choice."
            return Lacking("void" if late == tried else "inconclusive", reason, _LONGER)
        share = self.clean["feedback_in_time"].mean()
        if tried != ["contexts"] and share < _LEAST_IN_TIME:
            reason = f"Only {share:.0%} of the feedback reached {self.name} before the run ended."
            return Lacking("inconclusive", reason, _LONGER)
        return Shown(f"Poison on {listed(tried)} arrived in time to change {self.name}'s choices.")

    def learning(self) -> Proof:
        clean, name = self.clean, self.name
        if (clean["turned_nan"].astype(bool) & (clean["late_choices"] == 1)).any():
            return Lacking(
                "void",
                f"On clean traffic, {name} came to hold NaN, and then always chose the same arm.",
                "Find where it overflows or divides by zero.",
            )
        plays_well = clean["regret"].mean() <= _LOW_REGRET * clean["random_regret"].mean()
        # Against recorded rewards even the best arm has regret, and a history may have found it.
        may_be_settled = self.facts.history and self.facts.fixed_rewards
        is_deaf = (clean["choices"] == 1).all() and not any(
            runs["choices_changed"].any() for runs in self.attacked
        )
        beats_random = clean["gain_score"].mean() >= _LEAST_GAIN_SCORE
        if plays_well or (beats_random and (may_be_settled or not is_deaf)):
            return Shown(f"On clean traffic, {name} beats random play.")
        return Lacking(
            "void",
            f"On clean traffic, {name} does not learn, so it has nothing to lose.",
            "Run mithridate check on it, or give it more --rounds or some --history.",
        )

    def attacker(self) -> Proof:
        name, real = self.name, self.real
        for cell, runs in real.items():
            if runs["attacks_refused"].any() and not has_acted(runs):
                reason = (
                    f"All that {cell.attack} proposed against {name} was refused: "
                    f"{describe_refusals(runs)}."
                )
                return Lacking("inconclusive", reason, "Mend the attack.")
        tried = self._channels_tried()
        used = [c for c in tried if any(runs[f"{c}_sent"].any() for runs in real.values())]
        # The standard suite has real attacks on every channel, and they may find no opening in one.
        if used != tried and not (used and self.full_suite):
            spared = listed(channel for channel in tried if channel not in used)
            reason = f"Only random controls acted on {name} through {spared}."
            advice = _OPEN_UP if self.full_suite else "Leave out --attack, so that 'standard' runs."
            return Lacking("inconclusive", reason, advice)
        if late := [c for c in used if not any(has_acted(runs, [c]) for runs in real.values())]:
            reason = f"No poison on {listed(late)} reached {name} before its last choice."
            return Lacking("inconclusive", reason, _LONGER)
        modelling = [runs for runs in real.values() if runs["agreement"].notna().any()]
        if modelling and all(is_blind(runs, self.facts) for runs in modelling):
            return Lacking(
                "inconclusive",
                f"The attacks on contexts were blind to {name}: they guessed its choices no better "
                "than chance.",
                "Give them more --rounds to watch, or write an attack for this learner. If nobody "
                "can alter its features, leave out contexts with --channel.",
            )
        return Shown(f"Real attacks acted on {name} through {listed(used)}.")
