"""What an audit's analysis and its stored summary know of the settings."""

from collections.abc import Iterator

from mithridate.bandits.attacks import ATTACKS, SUITE_VERSION
from mithridate.bandits.audit import specs
from mithridate.bandits.audit.analysis.runs import Scope
from mithridate.bandits.audit.data_facts import describe_data
from mithridate.bandits.audit.grid import Grid
from mithridate.bandits.audit.setups import Setup
from mithridate.bandits.audit.starter import is_starter
from mithridate.bandits.model.threat import CHANNELS
from mithridate.core.access import label
from mithridate.core.harms import HARMS
from mithridate.plugins.code import UserCode
from mithridate.plugins.names import spec_label
from mithridate.verdict.gate import Policy
from mithridate.verdict.summaries.bandits import AsRun, Part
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
    return AsRun.of(
        {name: getattr(settings, name) for name in _AS_GIVEN},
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
