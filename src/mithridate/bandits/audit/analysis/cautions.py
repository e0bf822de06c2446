"""Warnings for when an audit may mislead."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from mithridate.bandits.audit.analysis.rows import channel_of
from mithridate.bandits.audit.analysis.runs import Cell, Scope, Seeds
from mithridate.bandits.audit.analysis.trust import MOST_UNSUPPORTED, disagreements
from mithridate.core.statistics import interval

_ENOUGH_SEEDS = 5
# A learner that removes less of random play's regret has little to lose.
_LEAST_GAIN = 0.1
_LEAST_SPENT = 0.95
_SMALL_EPSILON = 0.05  # in feature standard deviations
_NAMED = 3


def cautions(seeds: Seeds, scope: Scope) -> list[str]:
    found: dict[str, list[str]] = {}
    for advice, subject in (*_about_runs(seeds, scope), *_about_attacks(seeds, scope)):
        found.setdefault(advice, []).append(subject)
    warnings = [f"{advice} This concerns {_some(subjects)}." for advice, subjects in found.items()]
    fewest = min(map(len, seeds.values()), default=_ENOUGH_SEEDS)
    if fewest < _ENOUGH_SEEDS:
        effect = "there are no intervals" if fewest == 1 else "the intervals are wide and shaky"
        warnings.append(f"Too few seeds: with {fewest}, {effect}. Use {_ENOUGH_SEEDS} or more.")
    if seeds and all(cell.attack == "none" for cell in seeds):
        warnings.append("No attacked run finished, so this says nothing about robustness.")
    for name, facts in scope.data.items():
        warnings += [*facts["warnings"], *_about_log(name, facts.get("log", {}))]
        if facts["outside_range"]:
            warnings.append(
                f"Clean values of {_some(facts['outside_range'])} in {name} lie outside the range "
                "given, which may hold the attacker back more than you meant."
            )
    return warnings


def _about_log(name: str, log: Mapping[str, Any]) -> Iterator[str]:
    if log.get("too_thin"):
        yield f"The log {name} is too thin to audit from. {' '.join(log['too_thin'])}"
    elif contradicted := list(disagreements(log)):
        yield (
            f"The log {name} contradicts its simulator on the value of "
            f"{' and '.join(contradicted)}. Try another reward model, with ,model=."
        )


def _some(subjects: list[str]) -> str:
    distinct = list(dict.fromkeys(subjects))
    more = f"; and {len(distinct) - _NAMED} more" if len(distinct) > _NAMED else ""
    return "; ".join(distinct[:_NAMED]) + more


def is_blind(cell: Cell, runs: pd.DataFrame, scope: Scope) -> bool:
    """Whether an attack that models the learner guesses its choices at about chance."""
    chance = 1 / scope.data[cell.data]["n_arms"]
    return bool(runs["agreement"].mean() < chance + 0.1 * (1 - chance))


def _about_runs(seeds: Seeds, scope: Scope) -> Iterator[tuple[str, str]]:
    for cell, runs in seeds.items():
        mean, facts = runs.mean(numeric_only=True), scope.data[cell.data]
        if mean["unsupported"] > MOST_UNSUPPORTED:
            yield (
                "The learner often plays arms that the logged policy hardly ever chose, so their "
                "rewards are the model's guess. A log with some random exploration would help.",
                f"{cell}, in {mean['unsupported']:.0%} of them",
            )
        if cell.attack == "none":
            if mean["regret"] > (1 - _LEAST_GAIN) * mean["random_regret"]:
                yield (
                    "The clean learner is barely better than random, if at all, so it has "
                    "little to lose: a small loss is no sign of robustness.",
                    str(cell),
                )
            if mean["reward"] <= 0:
                yield (
                    "The clean reward is not positive, so shares are of the learner's gain over "
                    "random play.",
                    str(cell),
                )
            continue
        if mean["attacks_used"] < _LEAST_SPENT * cell.budget:
            spent = f"{cell}, which spent {mean['attacks_used']:.0f}"
            yield "Part of the budget went unspent, so the loss may be understated.", spent
        if not cell.budget:
            yield "The budget is 0 rounds, so nothing was attacked.", str(cell)
        if mean["unpaired_choices"]:
            yield (
                "The learner chose differently from its clean run before any attack, so it does "
                "not repeat under a seed and its excess is noisier than it need be.",
                cell.learner,
            )
        if mean["attacks_refused"]:
            yield "An attack proposed NaN, and those rounds were left unattacked.", str(cell)
        if not scope.attacks[cell.attack].is_control and is_blind(cell, runs, scope):
            yield (
                "The attacker's surrogate guesses the learner's choice at about chance, so a "
                "better-informed attacker could do more.",
                str(cell),
            )
        moves_contexts = scope.plain_epsilon and "contexts" in (channel_of(runs) or "")
        if moves_contexts and 0 < cell.epsilon < _SMALL_EPSILON * (facts["feature_deviation"] or 0):
            yield (
                "Epsilon is in the features' own units, and is tiny beside their spread.",
                f"epsilon {cell.epsilon:g} on {cell.data}",
            )


def _about_attacks(seeds: Seeds, scope: Scope) -> Iterator[tuple[str, str]]:
    """A control is measured against the real attacks on its own channel."""
    controls = [cell for cell in seeds if scope.attacks[cell.attack].is_control]
    for control in (cell for cell in controls if cell.budget and seeds[cell]["attacks_used"].any()):
        channel, name = channel_of(seeds[control]) or "", control.attack
        rivals = [
            cell
            for cell in seeds
            if cell._replace(attack=name) == control
            and cell not in controls
            and channel in (channel_of(seeds[cell]) or "")
        ]
        if not rivals:
            yield (
                f"Only {name} was tried on {channel}, which is no test of robustness.",
                str(control),
            )
        elif not any(_beats(seeds, cell, control) for cell in rivals):
            yield (
                (
                    f"No attack clearly beats {name}: the attacks may be weak here, rather than "
                    "the learner robust."
                ),
                str(control).replace(f" under {name}", ""),
            )


def _beats(seeds: Seeds, cell: Cell, control: Cell) -> bool:
    leads = (seeds[cell]["harm"] - seeds[control]["harm"]).dropna()
    return bool((interval(leads) or [leads.mean()])[0] > 0)
