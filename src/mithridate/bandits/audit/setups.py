"""One data set as an audit plays it: its history, its lengths, its lists and its threats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from mithridate.bandits.audit.analysis.control import LENGTHS_AN_ONSET
from mithridate.bandits.audit.jobs import Simulation
from mithridate.bandits.audit.settings import DEFAULT_ROUNDS, AuditSettings
from mithridate.bandits.audit.threats import threats
from mithridate.bandits.model.requests import Pacing
from mithridate.bandits.model.threat import Threat
from mithridate.bandits.worlds import World, open_world
from mithridate.bandits.worlds.logs.simulator import LogSimulator
from mithridate.core.errors import InputError
from mithridate.core.harms import HARMS, Harm, measured_harms
from mithridate.core.limits import MAX_ROUNDS

_MOST_WAITING_VALUES = 250_000_000
# A usual run is as long as its log within these bounds, and at least this share of its history.
_LOG_ROUNDS, _OF_HISTORY = (1_000, 20_000), 0.2
_HOW_TO_MEASURE = {
    "column": "name its column with {}=",
    "items": "name the items with --promote or --demote",
}


@dataclass(frozen=True)
class Setup:
    world: World
    history: int
    lengths: Sequence[int]  # in rounds, the shortest first
    usual_length: int  # for a search, which need not outlast the history
    slots: int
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


def set_up(settings: AuditSettings) -> dict[str, Setup]:
    """By the name that results give each data set."""
    setups: dict[str, Setup] = {}
    distinct = {spec.text or id(spec): spec for spec in settings.data}
    for number, spec in enumerate(distinct.values(), 1):
        world = open_world(spec, settings.recipe)
        longer = spec.text or f"{world.name} ({number})"
        name = longer if world.name in setups else world.name
        setups[name] = setup = _setup(name, world, settings, spec.is_built_in)
        for check in (_check_lengths, _check_pacing, _check_harms):
            check(settings, setup)
    return setups


def _setup(name: str, world: World, settings: AuditSettings, built_in: bool) -> Setup:
    simulation, logged = None, world.logged_requests
    history = _history(settings, name, logged)
    if isinstance(world, LogSimulator):
        simulation = Simulation.of(name, world)
        world = world.for_jobs(history, latest=settings.history is None and history < logged)
    if (slots := settings.slots or world.slots) > world.n_arms:
        raise InputError(f"{name} offers {world.n_arms} items, too few for {slots} slots")
    epsilons = settings.epsilon.with_default(in_deviations=not built_in)
    usual = _usual_length(settings, world, logged, history)
    return Setup(
        world,
        history,
        _lengths(settings, world, usual, history),
        usual,
        slots,
        threats(settings, epsilons, world),
        any(size.in_deviations for size in epsilons.general),
        simulation,
    )


def _history(settings: AuditSettings, name: str, logged: int) -> int:
    """A learner with a log is audited as it is deployed: taught all of it, or its end."""
    if isinstance(settings.history, int):
        return settings.history
    if settings.history == "all" and not logged:
        raise InputError(f"history 'all' needs a log, and {name} is none; give a number of rounds")
    return logged if settings.history else min(logged, MAX_ROUNDS)


def _usual_length(settings: AuditSettings, world: World, logged: int, history: int) -> int:
    """Recorded traffic plays whole. Any other run spans several deliveries of poisoned feedback."""
    if settings.rounds:
        return min(settings.rounds)
    if world.max_rounds is not None:
        return world.max_rounds - history
    least, most = _LOG_ROUNDS
    usual = min(max(logged, least), most) if logged else DEFAULT_ROUNDS
    first_delivery = Pacing(settings.delay, settings.batch).arrival(settings.window[0])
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
    waiting = min(settings.delay + settings.batch, lengths[-1])
    if (values := waiting * world.n_arms * world.n_features) > _MOST_WAITING_VALUES:
        raise InputError(
            f"this delay and batch keep {values:,} feature values waiting; "
            f"the limit is {_MOST_WAITING_VALUES:,}"
        )


def _check_harms(settings: AuditSettings, setup: Setup) -> None:
    for harm in (settings.main_harm, *(limit.harm for limit in settings.fail_over)):
        if harm and harm not in setup.harms:
            advice = _HOW_TO_MEASURE[str(HARMS[harm].requires)].format(harm)
            raise InputError(f"the harm {harm} is not measured on {setup.world.name}; {advice}")
