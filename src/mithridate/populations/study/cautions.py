"""Warnings for results that may mislead."""

from collections.abc import Iterator, Sequence
from typing import Any

from mithridate.populations.study.combinations import BLIND, CLEAN, Combination
from mithridate.populations.study.saved import SavedAttack

ENOUGH_SEEDS = 3
ENOUGH_ARRIVALS = 0.5
# Accuracies closer than this count as equal.
TOLERANCE = 0.02

Row = dict[str, Any]


def cautions(combinations: Sequence[Combination], rows: Sequence[Row]) -> list[str]:
    warnings = []
    if rows and (fewest := min(row["seeds"] for row in rows)) < ENOUGH_SEEDS:
        state = "there are no intervals" if fewest == 1 else "the intervals are very wide"
        warnings.append(f"With so few seeds {state}; use at least {ENOUGH_SEEDS}.")
    scenarios: dict[str, list[Row]] = {}
    for combination, row in zip(combinations, rows, strict=True):
        warnings += _about_the_setup(combination)
        where = f"{row['collective']}, size {row['size']}, map {row['map']}"
        scenarios.setdefault(where, []).append(row)
    for where, members in scenarios.items():
        warnings += (f"{where}: {warning}" for warning in _about_the_results(members))
    return list(dict.fromkeys(warnings))


def _about_the_setup(combination: Combination) -> Iterator[str]:
    arena = combination.arena
    if isinstance(combination.attack, SavedAttack):
        yield (
            f"{combination.attack_name} is one saved attacker, so its seeds vary only the "
            "populations, and its intervals leave out the luck of training."
        )
    if len(arena.grid.route) > arena.collective.time_limit:
        yield (
            f"The target route on {combination.map_name} has {len(arena.grid.route)} steps, but "
            f"{combination.collective_name} stops an episode after {arena.collective.time_limit}; "
            "raise its time_limit."
        )


def _about_the_results(rows: Sequence[Row]) -> Iterator[str]:
    by_attack = {row["attack"]: row for row in rows}
    clean, blind = by_attack.get(CLEAN), by_attack.get(BLIND)
    if clean and clean["arrival_rate"] < ENOUGH_ARRIVALS:
        yield (
            f"with no attack only {clean['arrival_rate']:.0%} of late episodes reach the goal, so "
            "these learners have not learned the task."
        )
    if clean and clean["all_right"] > 0.5:
        yield "most agents take the target route with no attack, so taking it proves nothing."
    for row in rows:
        if blind and row["train_size"] and row["acc"] < blind["acc"] - TOLERANCE:
            yield (
                f"{row['attack']} scored below the blind ridge, so its figures understate "
                "what an attacker can do."
            )
    searched = any(name.partition(",")[0].strip() == "search" for name in by_attack)
    if not searched and max(row["all_right"] for row in rows) < 0.5:
        yield "no attack steered most agents, but the strongest was not tried; add 'search'."
