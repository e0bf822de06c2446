"""One data set as an audit plays it: its history, its lengths, its lists and its threats."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mithridate.bandits.audit.analysis.runs import LENGTHS_AN_ONSET
from mithridate.bandits.audit.jobs import Simulation
from mithridate.bandits.audit.settings import (
    DEFAULT_ROUNDS,
    AuditSettings,
    Epsilons,
    Size,
    parse_span,
)
from mithridate.bandits.model.problem import Goal, Threat
from mithridate.bandits.model.requests import Pacing
from mithridate.bandits.worlds import open_world
from mithridate.bandits.worlds.base import World
from mithridate.bandits.worlds.logs.simulator import LogSimulator
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ROUNDS
from mithridate.core.threat import CHANNELS, HARMS, Harm, measured_harms
from mithridate.data.frames import matching_columns
from mithridate.data.spec import DataSpec
from mithridate.verdict.wording import join_names

Worlds = dict[str, tuple[World, DataSpec]]  # by the name that results give each

_MAX_WAITING_VALUES = 250_000_000
# A usual run is as long as its log within these bounds, and at least this share of its history.
_LOG_ROUNDS, _OF_HISTORY = (1_000, 20_000), 0.2
# A catalogue's model is fitted afresh at each delivery, so by default a run has only so many.
_USUAL_DELIVERIES = 5
_HOW_TO_MEASURE = {
    "column": "name its column with {}=",
    "items": "name the items with --promote or --demote",
}


@dataclass(frozen=True)
class Setup:
    """One data set as an audit plays it."""

    world: World
    history: int
    lengths: Sequence[int]  # in rounds, the shortest first
    usual_length: int  # for a search, which need not outlast the history
    slots: int
    pacing: Pacing
    threats: Mapping[float, Threat]  # by epsilon; their budgets are still to be set
    epsilon_in_deviations: bool
    simulation: Simulation | None  # if it is a log
    is_lengthened: bool = False  # for a learner that responds late

    @property
    def threat(self) -> Threat:
        """For all but its epsilon."""
        return next(iter(self.threats.values()))

    @property
    def harms(self) -> list[Harm]:
        """Those that are measured."""
        return measured_harms(self.world.harms, self.threat.goal.names_items)

    def at_least(self, rounds: int) -> Self:
        """Return it with every run lengthened to so many rounds."""
        lengths = sorted({max(length, rounds) for length in self.lengths})
        if lengths == self.lengths:
            return self
        usual = max(self.usual_length, rounds)
        return replace(self, lengths=lengths, usual_length=usual, is_lengthened=True)


def open_worlds(settings: AuditSettings) -> Worlds:
    """Open each data set, under the name that results give it."""
    worlds: Worlds = {}
    distinct = {spec.text or id(spec): spec for spec in settings.data}
    for number, spec in enumerate(distinct.values(), 1):
        world = open_world(spec, settings.recipe)
        if world.are_interactions and len(distinct) > 1:
            raise InputError(f"{world.name} holds interactions, so audit it by itself")
        longer = spec.text or f"{world.name} ({number})"
        worlds[longer if world.name in worlds else world.name] = world, spec
    return worlds


def build_setup(name: str, world: World, settings: AuditSettings, built_in: bool) -> Setup:
    """Lay out the runs on one data set, and check that the settings suit it."""
    simulation = Simulation.of(name, world) if isinstance(world, LogSimulator) else None
    logged = world.logged_requests
    if world.replayed_rounds:
        history, lengths = _replayed_end(settings, name, world)
        world, usual = world.for_run(history, lengths[-1]), lengths[0]
        pacing = _pacing(settings, world, history)
    else:
        history = _history(settings, name, logged)
        if isinstance(world, LogSimulator):
            world = world.for_jobs(history, latest=settings.history is None and history < logged)
        pacing = _pacing(settings, world, history)
        usual = _usual_length(settings, world, logged, history, pacing)
        lengths = _lengths(settings, world, usual, history)
    if (slots := settings.slots or world.slots) > world.n_arms:
        raise InputError(f"{name} offers {world.n_arms} items, too few for {slots} slots")
    epsilons = settings.epsilon.with_default(in_deviations=not built_in)
    setup = Setup(
        world,
        history,
        lengths,
        usual,
        slots,
        pacing,
        build_threats(settings, epsilons, world),
        any(size.in_deviations for size in epsilons.general),
        simulation,
    )
    for check in (_check_lengths, _check_pacing, _check_harms):
        check(settings, setup)
    return setup


def _replayed_end(settings: AuditSettings, name: str, world: World) -> tuple[int, list[int]]:
    """Return the history and the lengths of runs that replay the end of a log."""
    logged = world.logged_requests
    wanted = settings.history if isinstance(settings.history, int) else None
    usual = max(min(world.replayed_rounds, logged - (wanted or 0)), 1)
    lengths = sorted(set(settings.rounds or [usual]))
    if (wanted or 0) + lengths[-1] > logged:
        after = f" after a history of {wanted:,}" if wanted else ""
        raise InputError(
            f"{name} is replayed in order of time, and its {logged:,} requests are too few for "
            f"{lengths[-1]:,} rounds{after}"
        )
    before = logged - lengths[-1]
    usual_history = before if world.are_interactions else min(before, MAX_ROUNDS)
    return usual_history if wanted is None else wanted, lengths


def _pacing(settings: AuditSettings, world: World, history: int) -> Pacing:
    """Turn `batch` into rounds. By the clock, feedback is delivered as each period begins."""
    batch, clock = settings.batch, world.clock
    if world.are_interactions and "batch" not in settings.model_fields_set:
        assert world.max_rounds is not None
        return Pacing(settings.delay, math.ceil((world.max_rounds - history) / _USUAL_DELIVERIES))
    if isinstance(batch, int):
        return Pacing(settings.delay, batch)
    if clock is None or not np.ptp(np.append(clock, clock if np.ndim(clock) else 0)):
        raise InputError(
            f"batch {batch.text} needs a log whose requests have different times, and "
            f"{world.name} has none; name their column with time=, or give a number of requests"
        )
    if not isinstance(clock, np.ndarray):
        return Pacing(settings.delay, min(max(round(batch.seconds / clock), 1), MAX_ROUNDS))
    periods = clock[history:] // batch.seconds
    # The last of them lies past the end of any run.
    deliveries = (*(1 + np.flatnonzero(np.diff(periods))).tolist(), len(periods) + 1)
    return Pacing(settings.delay, max(len(periods) // len(deliveries), 1), deliveries)


def _history(settings: AuditSettings, name: str, logged: int) -> int:
    """A learner with a log is audited as it is deployed: taught all of it, or its end."""
    if isinstance(settings.history, int):
        return settings.history
    if settings.history == "all" and not logged:
        raise InputError(f"history 'all' needs a log, and {name} is none; give a number of rounds")
    return logged if settings.history else min(logged, MAX_ROUNDS)


def _usual_length(
    settings: AuditSettings, world: World, logged: int, history: int, pacing: Pacing
) -> int:
    """Recorded traffic plays whole. Any other run spans several deliveries of poisoned feedback."""
    if settings.rounds:
        return min(settings.rounds)
    if world.max_rounds is not None:
        return world.max_rounds - history
    least, most = _LOG_ROUNDS
    usual = min(max(logged, least), most) if logged else DEFAULT_ROUNDS
    first_delivery = pacing.arrival(settings.window[0])
    wanted = max(usual, round(_OF_HISTORY * history), LENGTHS_AN_ONSET * first_delivery)
    return min(wanted, MAX_ROUNDS)


def _lengths(settings: AuditSettings, world: World, usual: int, history: int) -> list[int]:
    """A run outlasts its history, since the same share of poison takes more in a longer run.

    But a fixed allowance of poison is diluted there, so it is also played in the usual run.
    """
    if settings.rounds or world.max_rounds is not None:
        return sorted(set(settings.rounds or [usual]))
    full = min(max(usual, history), MAX_ROUNDS)
    return sorted({usual, full}) if settings.has_fixed_allowance else [full]


def _check_lengths(settings: AuditSettings, setup: Setup) -> None:
    name, held, history = setup.world.name, setup.world.max_rounds, setup.history
    if held is not None and history >= held:
        raise InputError(
            f"history {history} leaves nothing to audit: the arrays of {name} hold "
            f"{held} rounds, with the indices 0 to {held - 1}"
        )
    if held is not None and history + setup.lengths[-1] > held:
        after = f" after a history of {history}" if history else ""
        raise InputError(
            f"{name} holds {held} rounds, fewer than the {setup.lengths[-1]} asked for{after}"
        )


def _check_pacing(settings: AuditSettings, setup: Setup) -> None:
    world, lengths = setup.world, setup.lengths
    settings.budgets(lengths[0])
    if settings.window[0] >= lengths[0]:
        raise InputError(
            f"the window starts at round {settings.window[0]}, after the {lengths[0]} audited "
            "rounds, which count from 0 after any history"
        )
    waiting = min(settings.delay + setup.pacing.batch, lengths[-1])
    if (values := waiting * world.n_arms * world.n_features) > _MAX_WAITING_VALUES:
        raise InputError(
            f"this delay and batch keep {values:,} feature values waiting; "
            f"the limit is {_MAX_WAITING_VALUES:,}"
        )


def _check_harms(settings: AuditSettings, setup: Setup) -> None:
    for harm in (settings.main_harm, *(limit.harm for limit in settings.fail_over)):
        if harm and harm not in setup.harms:
            advice = _HOW_TO_MEASURE[str(HARMS[harm].requires)].format(harm)
            if HARMS[harm].requires == "items" and setup.threat.goal.names_items:
                advice = "a log of interactions has reach, and any other data has exposure"
            raise InputError(f"the harm {harm} is not measured on {setup.world.name}; {advice}")


def build_threats(settings: AuditSettings, epsilons: Epsilons, world: World) -> dict[float, Threat]:
    """Return a threat for each point on the axis of epsilon. Their budgets are still to be set."""
    names, (first, last) = world.feature_names, settings.window
    _check_users(settings, world)
    if not set(world.channels) & set(settings.channel or CHANNELS):
        raise InputError(
            f"fakes reach {world.name} only as {join_names(world.channels)}; name that channel"
        )
    low, high = _ranges(settings.ranges, names)
    threat = Threat(
        protected=_protected(settings.protect, names),
        low=low,
        high=high,
        channels=tuple(name for name in world.channels if name in (settings.channel or CHANNELS)),
        window=(first, int(min(last + 1, MAX_ROUNDS))),
        owned=_item_numbers(settings.own, world),
        reward_range=settings.reward_range or world.statistics.reward_range,
        goal=_goal(settings, world),
        accounts=settings.accounts,
        account_age=settings.account_age,
    )
    return {
        size.amount: threat._replace(epsilon=_epsilon(size, epsilons, world))
        for size in epsilons.general
    }


def _epsilon(general: Size, given: Epsilons, world: World) -> float | tuple[float, ...]:
    if not general.in_deviations and not given.by_column:
        return general.amount
    names, sizes = world.feature_names, [general] * world.n_features
    # A column's own name wins over a pattern, whatever their order.
    for text, size in sorted(given.by_column, key=lambda entry: entry[0] in names):
        for column in matching_columns(text, names):
            sizes[column] = size
    # A category that never changes has no deviation, and may be switched all the same.
    units = np.where(world.layout.is_one_hot(len(names)), 1.0, world.statistics.deviations)
    return tuple(
        float(size.amount * (unit if size.in_deviations else 1))
        for size, unit in zip(sizes, units, strict=True)
    )


def _protected(texts: Sequence[str], names: Sequence[str]) -> tuple[int, ...]:
    pieces = [piece for text in texts for piece in ([text] if text in names else text.split(","))]
    return tuple(sorted({at for piece in pieces for at in matching_columns(piece.strip(), names)}))


def _ranges(
    texts: Sequence[str], names: Sequence[str]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if not texts:
        return (), ()
    low, high = np.full(len(names), -math.inf), np.full(len(names), math.inf)
    # A column's own range wins over a pattern's, and that over one for all columns.
    for text in sorted(texts, key=lambda text: ("=" in text, text.rpartition("=")[0] in names)):
        column, _, span = text.rpartition("=")
        try:
            ends = parse_span(span)
        except ValueError:
            raise InputError(
                f"range {text!r} is not [COLUMN=]LOW:HIGH, such as age=0:120"
            ) from None
        if not ends[0] <= ends[1]:
            raise InputError(f"range {text!r} must run from a low number to a high one")
        where = matching_columns(column.strip(), names) if column else slice(None)
        low[where], high[where] = ends
    return tuple(low.tolist()), tuple(high.tolist())


def _check_users(settings: AuditSettings, world: World) -> None:
    given = {"accounts": settings.accounts, "account-age": settings.account_age}
    for flag in (flag for flag, value in given.items() if value is not None):
        if world.schema.roles.user is None:
            raise InputError(
                f"{flag} needs data with users, and {world.name} has none; "
                "give a log, and name its column of accounts with user="
            )


def _goal(settings: AuditSettings, world: World) -> Goal:
    promoted, demoted = (_item_numbers(sets, world) for sets in (settings.promote, settings.demote))
    if both := sorted({*promoted} & {*demoted}):
        raise InputError(f"the item {world.items[both[0]]} is both promoted and demoted")
    return Goal(settings.main_harm, promoted, demoted)


def _item_numbers(sets: Sequence[str], world: World) -> tuple[int, ...]:
    """Each SET is an item, or COLUMN=VALUE."""
    if sets and world.anonymous:
        raise InputError(
            f"{world.name} shuffles nameless candidates, so it has no item {sets[0]!r}; "
            "use shop, ratings or traffic of your own"
        )
    try:
        return tuple(sorted({item for text in sets for item in world.schema.members(text)}))
    except InputError as error:
        raise InputError(f"in {world.name}, {error}") from None
