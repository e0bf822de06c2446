"""What an audit's analysis and its stored summary know of the settings and the data."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mithridate.bandits.attacks import ATTACKS, SUITE_VERSION
from mithridate.bandits.audit import specs
from mithridate.bandits.audit.analysis.runs import Scope
from mithridate.bandits.audit.grid import Grid
from mithridate.bandits.audit.setups import Setup
from mithridate.bandits.audit.starter import is_starter
from mithridate.bandits.worlds import World
from mithridate.core.access import CHANNELS, label
from mithridate.core.harms import HARMS, Harm
from mithridate.plugins.code import UserCode
from mithridate.plugins.names import spec_label
from mithridate.verdict.gate import Policy
from mithridate.verdict.summaries.bandits import AsRun, DataFacts, Part
from mithridate.verdict.wording import listed

_FULL_SUITES = ("standard", f"standard-{SUITE_VERSION}")
_AS_GIVEN = {
    *("title", "ranges", "paper", "recipe", "focus", "delay", "batch", "window", "break_at"),
    *("accounts", "account_age", "claims"),
}


def scope_of(grid: Grid, seeds: int) -> Scope:
    settings, setups, as_run = grid.settings, grid.setups, _as_run(grid, seeds)
    measured = [harm for harm in HARMS if any(harm in one.harms for one in setups.values())]
    return Scope(
        as_run,
        Policy(
            settings.limits(measured),
            settings.is_strict,
            settings.goals,
            as_run.full_suite,
            after_failure="Try a --defence, another learner, or mithridate harden.",
            scope=list(_uncovered(grid)),
        ),
        access={name: label(specs.access_of(attack)) for name, attack in grid.attacks.items()},
        data={name: describe_data(setup, _notes(setup)) for name, setup in setups.items()},
        goals={name: setup.threat.goal for name, setup in setups.items()},
        items={n: one.world.items for n, one in setups.items() if not one.world.anonymous},
        share_of=settings.share_of,
        looks=as_run.looks,
        segments={name: one.world.schema.stored_names for name, one in setups.items()},
        starters=[name for name, learner in grid.learners.items() if is_starter(learner)],
    )


def _uncovered(grid: Grid) -> Iterator[str]:
    """Say where the user's settings narrow what a pass means."""
    settings = grid.settings
    for setup in grid.setups.values():
        if setup.lengths[-1] < setup.history:
            yield (
                f"This pass covers only a run of {setup.lengths[-1]:,} rounds, which is shorter "
                f"than the history of {setup.history:,}. The same share of poison takes more in a "
                "longer run."
            )
    if left_out := [name for name in CHANNELS if settings.channel and name not in settings.channel]:
        yield f"This pass does not cover attacks on {listed(left_out)}."
    if settings.accounts:
        yield f"This pass covers only an attacker with at most {settings.accounts:,} accounts."


def _notes(setup: Setup) -> tuple[str, ...]:
    notes, rounds, log = setup.world.notes, setup.lengths[-1], setup.simulation
    if log is None or rounds <= (logged := log.requests):
        return notes
    return (
        *notes,
        f"The audit plays {rounds:,} rounds, more than the log's {logged:,}, so its requests "
        "come again and again. A learner may find them easier than new ones.",
    )


def _as_run(grid: Grid, seeds: int) -> AsRun:
    settings, setups = grid.settings, grid.setups.values()
    named = {name: spec_label(spec) for name, spec in settings.learner if name}
    return AsRun(
        **{name: getattr(settings, name) for name in _AS_GIVEN},
        harm=settings.main_harm,
        share_of=settings.share_of or "reward",
        seeds=seeds,
        auto_seeds=settings.seeds == "auto",
        looks=settings.looks(seeds),
        chose_rounds=not settings.rounds,
        history=max(setup.history for setup in setups),
        channels=next(iter(setups)).threat.channels,
        epsilon_in_deviations=any(setup.epsilon_in_deviations for setup in setups),
        epsilon_by_column={name: str(size) for name, size in settings.epsilon.by_column},
        suite_version=SUITE_VERSION,
        full_suite=any(spec in _FULL_SUITES for _, spec in settings.attack),
        shipped=[*dict.fromkeys(map(specs.chain_label, settings.defence or ["none"]))],
        controls=[
            name
            for name, attack in grid.attacks.items()
            if not isinstance(attack, UserCode) and attack.is_control
        ],
        learners={name: Part(spec=named.get(name, name)) for name in grid.learners},
        attacks={name: Part(spec=ATTACKS.spec_of(one)) for name, one in grid.attacks.items()},
        defences={name: Part(spec=name) for name in grid.defences},
        monitors={name: Part(spec=name) for name in grid.monitors},
    )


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
