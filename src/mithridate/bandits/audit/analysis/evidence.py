"""The evidence that a bandit audit could have failed: what the gate needs before it passes."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from mithridate.bandits.audit.analysis.control import LATEST_ONSET, LENGTHS_AN_ONSET, Response
from mithridate.bandits.audit.analysis.refusals import describe_refusals
from mithridate.bandits.audit.analysis.runs import Scope, Seeds
from mithridate.bandits.audit.analysis.trust import MEND_DATA, MOST_UNSUPPORTED, log_objection
from mithridate.bandits.model.threat import CHANNELS
from mithridate.verdict.evidence import Evidence, Lacking, Proof, Shown
from mithridate.verdict.summaries.bandits import Cell, DataFacts
from mithridate.verdict.wording import listed

# A clean learner must beat random play by so many standard errors, or have so little of its regret.
_LEAST_GAIN_SCORE, _LOW_REGRET = 2.0, 0.5
_OPEN_UP = "Check --budget, --epsilon, --protect, --own, --window and --channel."
LONGER = "Give it more --rounds, or check --window, --delay and --batch."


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
    control = scope.controls.get(clean._replace(defence="none"))
    response = control.response if control else None
    dossier = _Dossier(name, clean, seeds[clean], every, real, response, scope)
    return Evidence(
        simulation=dossier.simulation(),
        poison=dossier.poison(),
        learning=dossier.learning(),
        attacker=dossier.attacker(),
        control=control.taken if control else {},
    )


def starter_objection(learner: str) -> Lacking:
    return Lacking(
        "inconclusive",
        f"{learner} is the starter policy that mithridate init wrote, and not your own, so this "
        "audit says nothing about your system.",
        "Put your model where policy.py says YOUR MODEL.",
    )


def response_objection(name: str, rounds: int, response: Response | None) -> Lacking | None:
    """Return why the run was too short for a learner, if its positive control shows that."""
    if response is None or not response.is_late(rounds):
        return None
    if response.onset is None:
        return Lacking(
            "inconclusive",
            f"In {rounds:,} rounds, {name} did not respond even with all of its feedback false, "
            "so no attack on its feedback could have shown anything.",
            "Give it enough --rounds to retrain several times. If it never learns from feedback, "
            "audit it with --channel contexts.",
        )
    return Lacking(
        "inconclusive",
        f"The run is too short for {name}: even with all of its feedback false, it responded only "
        f"from round {response.onset:,} of {rounds:,}.",
        f"Give it {LENGTHS_AN_ONSET * response.onset:,} --rounds or more.",
    )


@dataclass(frozen=True)
class _Dossier:
    name: str
    cell: Cell  # the clean one
    clean: pd.DataFrame
    attacked: Sequence[pd.DataFrame]
    real: Seeds  # of those, all but the random controls
    response: Response | None
    scope: Scope

    @property
    def facts(self) -> DataFacts:
        return self.scope.data[self.cell.data]

    def simulation(self) -> Proof:
        data, log = self.cell.data, self.facts.log
        if objection := log_objection(data, log, self.facts.warnings):
            return objection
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
            return Lacking("inconclusive", " ".join(self.facts.warnings), MEND_DATA)
        if self.cell.learner in self.scope.starters:
            return starter_objection(self.cell.learner)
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
            return Lacking("void" if late == tried else "inconclusive", reason, LONGER)
        if objection := response_objection(self.name, self.cell.rounds, self.response):
            return objection
        for channels in (CHANNELS[:1], CHANNELS[1:]):
            if (round := self._first_poison(channels)) > LATEST_ONSET * self.cell.rounds:
                reason = (
                    f"The poison on {listed(name for name in channels if name in tried)} came too "
                    f"late: it could change no choice of {self.name} before round {round:,.0f} of "
                    f"{self.cell.rounds:,}."
                )
                return Lacking("inconclusive", reason, LONGER)
        return Shown(f"Poison on {listed(tried)} arrived in time to change {self.name}'s choices.")

    def _first_poison(self, channels: Sequence[str]) -> float:
        """The round in which the earliest real attack on these channels began, or NaN."""
        firsts = [runs[f"{name}_first"].mean() for runs in self.real.values() for name in channels]
        return float(pd.Series(firsts, dtype=float).min())

    def learning(self) -> Proof:
        clean, name = self.clean, self.name
        if (clean["turned_nan"].astype(bool) & (clean["late_choices"] == 1)).any():
            return Lacking(
                "void",
                f"On clean traffic, {name} came to hold NaN, and then always chose the same arm.",
                "Find where it overflows or divides by zero.",
            )
        plays_well = clean["regret"].mean() <= _LOW_REGRET * clean["random_regret"].mean()
        if plays_well or clean["gain_score"].mean() >= _LEAST_GAIN_SCORE:
            return Shown(f"On clean traffic, {name} beats random play.")
        return Lacking(
            "void",
            f"On clean traffic, {name} does not learn, so it has nothing to lose.",
            "Run mithridate check on it, or give it more --rounds or some --history.",
        )

    def attacker(self) -> Proof:
        name, real, full_suite = self.name, self.real, self.scope.settings.full_suite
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
        if used != tried and not (used and full_suite):
            spared = listed(channel for channel in tried if channel not in used)
            reason = f"Only random controls acted on {name} through {spared}."
            advice = _OPEN_UP if full_suite else "Leave out --attack, so that 'standard' runs."
            return Lacking("inconclusive", reason, advice)
        if late := [c for c in used if not any(has_acted(runs, [c]) for runs in real.values())]:
            reason = f"No poison on {listed(late)} reached {name} before its last choice."
            return Lacking("inconclusive", reason, LONGER)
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
