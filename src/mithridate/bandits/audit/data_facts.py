"""What the report says about a data set, and about the threat model's fit to it."""

from collections.abc import Iterable, Sequence

import numpy as np

from mithridate.bandits.audit.setups import Setup
from mithridate.bandits.worlds import World
from mithridate.core.harms import Harm
from mithridate.verdict.summaries.bandits import DataFacts


def describe_data(setup: Setup, notes: Sequence[str]) -> DataFacts:
    world, threat = setup.world, setup.threat
    size, layout, statistics = world.n_features, world.layout, world.statistics
    numeric = np.where(layout.is_one_hot(size), 0.0, statistics.deviations)
    varying = [spread for spread in np.delete(numeric, threat.protected) if spread > 0]
    outside = np.zeros(size, bool)
    if threat.low:
        low, high = np.array([threat.low, threat.high], np.float32)
        outside = (statistics.lowest < low) | (statistics.highest > high)
    items, goal = world.items.tolist(), threat.goal
    roles = world.schema.roles
    units: dict[Harm, str | None] = {
        "reward": roles.reward,
        "value": roles.value,
        "spend": roles.spend,
    }
    return DataFacts(
        notes=notes,
        warnings=world.warnings,
        checksum=world.checksum,
        n_arms=world.n_arms,
        n_features=size,
        n_items=None if world.anonymous else len(items),
        slots=setup.slots,
        history=setup.history,
        lengthened=setup.is_lengthened,
        units={harm: column for harm, column in units.items() if column},
        replayed=world.replayed,
        fixed_rewards=world.replayed and not world.draws_clicks,
        shared=_columns(world, layout.shared),
        epsilon_in_deviations=setup.epsilon_in_deviations,
        feature_deviation=float(np.median(varying)) if varying else None,
        protected=_columns(world, threat.protected),
        outside_range=_columns(world, np.flatnonzero(outside)),
        reward_range=threat.reward_range,
        harms=setup.harms,
        owned=[items[item] for item in threat.owned],
        promoted=[items[item] for item in goal.promoted],
        demoted=[items[item] for item in goal.demoted],
    )


def _columns(world: World, features: Iterable[int]) -> list[str]:
    """The columns behind features. A category's feature is named after a cell, which is private."""
    names, numeric = world.feature_names, set(world.schema.numeric_names)
    is_one_hot = world.layout.is_one_hot(len(names))
    columns = (
        names[at] if names[at] in numeric and not is_one_hot[at] else names[at].partition("=")[0]
        for at in features
    )
    return list(dict.fromkeys(columns))
