"""Warnings for results that may mislead."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from mithridate.plugins.code import UserCode
from mithridate.populations.attacks.search.attack import Search
from mithridate.populations.engine.types import members_of
from mithridate.populations.study.analysis.outcomes import Controls
from mithridate.populations.study.combinations import BLIND, CLEAN, Combination
from mithridate.populations.study.saved import SavedAttack
from mithridate.populations.worlds.grid.maps import GridMap
from mithridate.verdict.gate import listed
from mithridate.verdict.samples import seed_warnings
from mithridate.verdict.summaries.populations import Row

ENOUGH_ARRIVALS = 0.5
# Accuracies closer than this count as equal.
TOLERANCE = 0.02


def cautions(
    combinations: Sequence[Combination], rows: Sequence[Row], unlearned: Collection[object] = ()
) -> list[str]:
    """`unlearned` holds the victims whose clean agents earn no more than without learning."""
    warnings = seed_warnings(row.seeds for row in rows)
    scenarios: dict[str, dict[Combination, Row]] = {}
    for one, row in zip(combinations, rows, strict=True):
        warnings += _about_the_setup(one)
        where = f"{one.candidate}, size {one.arena.size}, on {one.map_name}"
        scenarios.setdefault(where, {})[one] = row
        if one.victim in unlearned:
            warnings.append(
                f"{where}: the clean agents did not learn, so a small loss means nothing."
            )
    for where, members in scenarios.items():
        found = (*_about_steering(members), *_about_returns(members))
        warnings += (f"{where}: {warning}" for warning in found)
    return list(dict.fromkeys(warnings))


def knob_warnings(controls: Controls) -> list[str]:
    found = [(one.inert_knobs, world) for (world, *_), one in controls.items() if one.inert_knobs]
    return [inert_knobs_sentence(knobs, world) for knobs, world in dict.fromkeys(found)]


def inert_knobs_sentence(knobs: Sequence[str], world: str) -> str:
    names = listed(map(repr, knobs))
    subject = f"knob {names} changes" if len(knobs) == 1 else f"knobs {names} change"
    return f"In {world}, the {subject} nothing that the agents meet."


def _about_the_setup(combination: Combination) -> Iterator[str]:
    world = combination.arena.world
    if isinstance(combination.attack, SavedAttack):
        yield (
            f"{combination.attack_name} is one saved attacker, so its seeds vary only the "
            "populations, and its intervals leave out the luck of training."
        )
    members = members_of(combination.arena.collective)
    limit = min((one.time_limit for one in members if not isinstance(one, UserCode)), default=None)
    if isinstance(world, GridMap) and limit and len(world.route) > limit:
        yield (
            f"The target route on {combination.map_name} has {len(world.route)} steps, but "
            f"{combination.collective_name} stops an episode after {limit}; raise its time_limit."
        )


def _about_steering(rows: Mapping[Combination, Row]) -> Iterator[str]:
    steering = {
        one: row
        for one, row in rows.items()
        if row.acc.is_known and not one.attack.aims_at_return(one.arena.world)
    }
    by_attack = {one.attack_name: row for one, row in steering.items()}
    clean, blind = by_attack.get(CLEAN), by_attack.get(BLIND)
    if clean and clean.arrival_rate.mean < ENOUGH_ARRIVALS:
        yield (
            f"with no attack only {clean.arrival_rate.mean:.0%} of late episodes reach the goal, "
            "so these learners have not learned the task."
        )
    if clean and clean.all_right.mean > 0.5:
        yield "most agents take the target route with no attack, so taking it proves nothing."
    for one, row in steering.items():
        is_held_back = one.attack.expects_monitors or not one.train_size
        if blind and not is_held_back and row.acc.mean < blind.acc.mean - TOLERANCE:
            yield (
                f"{row.attack} scored below the blind ridge, so its figures understate "
                "what an attacker can do."
            )
    searched = any(isinstance(one.attack, Search) for one in rows)
    if steering and not searched and max(row.all_right.mean for row in steering.values()) < 0.5:
        yield "no attack steered most agents, but the strongest was not tried; add 'search'."


def _about_returns(rows: Mapping[Combination, Row]) -> Iterator[str]:
    aimed = [
        row.earned.mean for one, row in rows.items() if one.attack.aims_at_return(one.arena.world)
    ]
    controls = [row.earned.mean for one, row in rows.items() if not one.train_size]
    if aimed and controls and min(aimed) >= min(controls):
        yield (
            "no search lowers the return more than a control does, so the search may be weak here, "
            "rather than the agents robust."
        )
