"""From the user's words for an attacker's limits to the threat model of one data set."""

import math
from collections.abc import Sequence

import numpy as np

from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.audit.values import Epsilons, Size, parse_span
from mithridate.bandits.environments import Environment
from mithridate.bandits.model.threat import CHANNELS, Goal, Threat
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ROUNDS
from mithridate.datasets.columns import hint
from mithridate.datasets.layout import matching_columns


def threats(settings: AuditSettings, environment: Environment) -> dict[float, Threat]:
    """One for each point on the axis of epsilon. Their budgets are still to be set."""
    names, (first, last) = environment.feature_names, settings.window
    low, high = _ranges(settings.ranges, names)
    threat = Threat(
        protected=_protected(settings.protect, names),
        low=low,
        high=high,
        channels=tuple(name for name in CHANNELS if name in (settings.channel or CHANNELS)),
        window=(first, int(min(last + 1, MAX_ROUNDS))),
        owned=tuple(sorted({_item(text, environment) for text in settings.own})),
        reward_range=settings.reward_range or environment.survey.reward_range,
        goal=_goal(settings, environment),
    )
    return {
        size.amount: threat._replace(epsilon=_epsilon(size, settings.epsilon, environment))
        for size in settings.epsilon.general
    }


def _epsilon(general: Size, given: Epsilons, environment: Environment) -> float | tuple[float, ...]:
    if not general.in_deviations and not given.by_column:
        return general.amount
    names, sizes = environment.feature_names, [general] * environment.n_features
    # A column's own name wins over a pattern, whatever their order.
    for text, size in sorted(given.by_column, key=lambda entry: entry[0] in names):
        for column in matching_columns(text, names):
            sizes[column] = size
    # A category that never changes has no deviation, and may be switched all the same.
    units = np.where(environment.layout.is_one_hot(len(names)), 1.0, environment.survey.deviations)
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


def _goal(settings: AuditSettings, environment: Environment) -> Goal:
    if settings.promote is not None:
        return Goal("exposure", promoted=(_item(settings.promote, environment),))
    if settings.demote is not None:
        return Goal("exposure", demoted=(_item(settings.demote, environment),))
    return Goal()


def _item(text: str, environment: Environment) -> int:
    if environment.anonymous:
        raise InputError(
            f"{environment.name} shuffles nameless candidates, so it has no item {text!r}; "
            "use shop, ratings or traffic of your own"
        )
    ids = [str(item) for item in environment.items.tolist()]
    for spelling in (text, text.strip()):
        if spelling in ids:
            return ids.index(spelling)
    raise InputError(f"{environment.name} has no item {text!r}; {hint(text, ids)}")
