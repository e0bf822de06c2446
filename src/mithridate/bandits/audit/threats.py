"""From the user's words for an attacker's limits to the threat model of one data set."""

import math
from collections.abc import Sequence

import numpy as np

from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.audit.values import Epsilons, Size, parse_span
from mithridate.bandits.model.threat import Goal, Threat
from mithridate.bandits.worlds import World
from mithridate.core.access import CHANNELS
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ROUNDS
from mithridate.datasets.layout import matching_columns


def threats(settings: AuditSettings, epsilons: Epsilons, world: World) -> dict[float, Threat]:
    """One for each point on the axis of epsilon. Their budgets are still to be set."""
    names, (first, last) = world.feature_names, settings.window
    _check_users(settings, world)
    low, high = _ranges(settings.ranges, names)
    threat = Threat(
        protected=_protected(settings.protect, names),
        low=low,
        high=high,
        channels=tuple(name for name in CHANNELS if name in (settings.channel or CHANNELS)),
        window=(first, int(min(last + 1, MAX_ROUNDS))),
        owned=_items(settings.own, world),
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
    promoted, demoted = (_items(sets, world) for sets in (settings.promote, settings.demote))
    if both := sorted({*promoted} & {*demoted}):
        raise InputError(f"the item {world.items[both[0]]} is both promoted and demoted")
    return Goal(settings.main_harm, promoted, demoted)


def _items(sets: Sequence[str], world: World) -> tuple[int, ...]:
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
