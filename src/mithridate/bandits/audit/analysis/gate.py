"""What makes a bandit audit void or inconclusive, and the losses that its gate judges."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from mithridate.bandits.audit.analysis.cautions import is_blind
from mithridate.bandits.audit.analysis.estimates import share_lost, usable_basis
from mithridate.bandits.audit.analysis.runs import Cell, Scope, Seeds
from mithridate.bandits.audit.analysis.trust import MOST_UNSUPPORTED
from mithridate.bandits.audit.analysis.verdict import counted_attacks
from mithridate.core.gate import Finding, Loss, against_limit, outcome

# Standard errors by which the second half of a clean run must beat random play.
_LEAST_LATE_GAIN = 2.0
_BASES = {"reward": "its reward", "gain": "its gain over random play"}


def judge(seeds: Seeds, planned: Mapping[Cell, int], scope: Scope) -> dict[str, Any]:
    """The summary's `gate` and `fail_over`. Without a limit, only a void audit has an outcome."""
    candidates: dict[Cell, list[Cell]] = {}
    for cell in planned:
        if cell.defence in scope.shipped:
            candidates.setdefault(cell.clean, []).append(cell)
    findings = [
        finding
        for clean, cells in candidates.items()
        for finding in _Candidate(clean, cells, seeds, planned, scope).findings()
    ]
    return outcome(findings, scope.fail_over, scope.share_of, scope.strict)


class _Candidate:
    """One learner with its defence, on one data set."""

    def __init__(
        self,
        clean: Cell,
        cells: Sequence[Cell],
        seeds: Seeds,
        planned: Mapping[Cell, int],
        scope: Scope,
    ) -> None:
        counted = counted_attacks({cell.attack for cell in cells}, scope)
        self._clean, self._seeds, self._scope = clean, seeds, scope
        self._attacked = [cell for cell in cells if cell in seeds and cell.attack in counted]
        self._missing = sum(planned[cell] - len(seeds.get(cell, ())) for cell in cells)
        self._name = clean.candidate + (f" on {clean.data}" if len(scope.data) > 1 else "")

    def findings(self) -> list[Finding]:
        if void := next(self._voids(), None):
            return [Finding("void", *void)]
        if (limit := self._scope.fail_over) is None:
            return []
        scenes: dict[tuple[float, int], list[Cell]] = {}
        for cell in self._attacked:
            scenes.setdefault((cell.epsilon, cell.budget), []).append(cell)
        doubts = [Finding("inconclusive", *doubt) for doubt in self._doubts()]
        return [*(self._against(limit, cells) for cells in scenes.values()), *doubts]

    def _voids(self) -> Iterator[tuple[str, str]]:
        """The first of these that holds is the cause of those after it."""
        name, data = self._name, self._clean.data
        if thin := self._scope.data[data].get("log", {}).get("too_thin"):
            yield f"The log {data} is too thin to simulate. {thin[0]}", "Collect a longer log."
        if not self._attacked:
            yield (
                f"No attacked run of {name} finished.",
                "Mend the jobs that failed, or add an attack.",
            )
        clean = self._seeds[self._clean]
        attacked = pd.concat([self._seeds[cell] for cell in self._attacked])
        if clean["random_regret"].abs().max() <= 1e-6 * clean["reward"].abs().max():
            yield (
                f"The arms of {data} do not differ: in every round, all of them pay the same.",
                "If only the chosen arm's reward is known, give the data as a log, with 'actions'.",
            )
        if not attacked["attacks_used"].any():
            yield (
                f"No round of {name} was attacked.",
                "Check --budget, --epsilon, --protect, --own, --window and --channel.",
            )
        is_stuck = clean["late_choices"] == 1
        if (clean["turned_nan"].astype(bool) & is_stuck).any():
            yield (
                f"On clean traffic, {name} came to hold NaN, and then always chose the same arm.",
                "Find where it overflows or divides by zero.",
            )
        is_deaf = (clean["choices"] == 1).all() and not attacked["choices_changed"].any()
        if is_deaf or clean["late_gain"].mean() < _LEAST_LATE_GAIN:
            yield (
                f"On clean traffic, {name} does not learn, so it has nothing to lose.",
                "Run mithridate check on it, or give it more --rounds or some --history.",
            )
        guessed = max(
            self._seeds[cell]["unsupported"].mean() for cell in [self._clean, *self._attacked]
        )
        if guessed > MOST_UNSUPPORTED:
            yield (
                f"The log is too thin where {name} plays: in up to {guessed:.0%} of the rounds, it "
                "chose an arm that the logged policy hardly ever did.",
                "Log some traffic with random exploration.",
            )

    def _doubts(self) -> Iterator[tuple[str, str]]:
        scope = self._scope
        for warning in scope.data[self._clean.data]["warnings"]:
            yield warning, "Mend the data, and run the audit again."
        if self._missing:
            yield f"{self._missing} runs of {self._name} are missing.", "Mend the jobs that failed."
        real = [cell for cell in self._attacked if not scope.attacks[cell.attack].is_control]
        if not real:
            yield f"Only random controls were tried on {self._name}.", "Run --attack standard."
        modelling = [cell for cell in real if self._seeds[cell]["agreement"].notna().any()]
        if modelling and all(is_blind(cell, self._seeds[cell], scope) for cell in modelling):
            yield (
                f"The attacks on contexts were blind to {self._name}: they guessed its choices no "
                "better than chance.",
                "Give them more --rounds to watch, or write an attack for this learner.",
            )

    def _against(self, limit: float, cells: Sequence[Cell]) -> Finding:
        share_of = usable_basis(self._seeds[self._clean], self._scope.share_of)
        shares = {
            cell: share for cell in cells if (share := share_lost(self._seeds[cell], share_of))
        }
        if not shares:
            reason = f"Over a whole clean run, {self._name} earns no more than random play."
            return Finding("void", reason, "Give it more --rounds or some --history.")
        together = len(cells) * self._scope.looks
        losses = [
            Loss(cell.attack, one.mean, one.interval(together), _exceeding(cell, self._seeds[cell]))
            for cell, one in shares.items()
        ]
        luck = " Recorded rewards carry luck of their own, which only a longer file evens out."
        is_fixed = self._scope.data[self._clean.data]["fixed_rewards"]
        advice = {
            "fail": "Try a --defence or another learner, or close this attack's channel.",
            "inconclusive": "Add seeds, or use --seeds auto." + luck * is_fixed,
            "pass": "Keep this audit in CI, and run --attack standard before a launch.",
        }
        return against_limit(losses, limit, self._name, _BASES[share_of], advice)


def _exceeding(cell: Cell, runs: pd.DataFrame) -> dict[str, Any]:
    names = cell._asdict()
    shares = {f"{name}_lost": share_lost(runs, name) for name in _BASES}
    return {
        "worst_attack": names.pop("attack"),
        **names,
        **{name: share and share.mean for name, share in shares.items()},
    }
