"""The fixed attacks by name, and `adaptive`, which rehearses campaigns that are made of them.

In the lists of campaigns, `dense` is the share of the window that the budget covers at one unit a
round.
"""

from collections.abc import Iterator
from itertools import chain, product, zip_longest
from typing import Annotated, ClassVar

from pydantic import Field

from mithridate.bandits.attacks.feedback import (
    ClickFraud,
    EarlyFlip,
    Garcelon,
    InformedFraud,
    Jun,
    RandomClicks,
    Xu,
    can_boost,
    should_boost,
)
from mithridate.bandits.attacks.injection import (
    Bots,
    EarlyBots,
    FakeUsers,
    InformedBots,
    InformedUsers,
    RandomEvents,
    RandomUsers,
)
from mithridate.bandits.attacks.planned import Planned, PlannedUsers
from mithridate.bandits.attacks.planned.planner import PERSONAS
from mithridate.bandits.attacks.profiles import PROFILE_ATTACKS, profile_campaigns
from mithridate.bandits.model.problem import Problem, Threat
from mithridate.bandits.model.protocols import AttackLabels, AttackPart, Campaign
from mithridate.core.parts import Deferred, Registry, part, split_spec
from mithridate.core.threat import REHEARSAL, Channel, Harm

_ON_CONTEXTS = Deferred("mithridate.bandits.attacks.contexts")
_SLOW_PLAN = "waves=12,haste=1.25,stagger=true"


@part
class NoAttack:
    """The clean control, which always runs."""

    channel: ClassVar[None] = None
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = True


FIXED_ATTACKS: dict[str, AttackPart | Deferred] = {
    "noise": _ON_CONTEXTS,
    "advbandit": _ON_CONTEXTS,
    "fixed-pgd": _ON_CONTEXTS,
    "zeroth-order": _ON_CONTEXTS,
    "greedy": _ON_CONTEXTS,
    "bandit-prior": _ON_CONTEXTS,
    "one-point": _ON_CONTEXTS,
    "early-burst": _ON_CONTEXTS,
    "decoy": _ON_CONTEXTS,
    "stealthy-decoy": _ON_CONTEXTS,
    "oracle": _ON_CONTEXTS,
    "random-clicks": RandomClicks(),
    "click-fraud": ClickFraud(),
    "early-flip": EarlyFlip(),
    "informed-fraud": InformedFraud(),
    "xu": Xu(),
    "garcelon": Garcelon(),
    "jun": Jun(),
    "random-users": RandomUsers(),
    "fake-users": FakeUsers(),
    "random-events": RandomEvents(),
    "bots": Bots(),
    "planned": Planned(),
    "planned-users": PlannedUsers(),
    **PROFILE_ATTACKS,
}
_NAMED: dict[str, AttackPart | Deferred] = {
    **FIXED_ATTACKS,
    # Only `adaptive` and the positive control play these.
    "informed decoy": _ON_CONTEXTS,
    "inversion": _ON_CONTEXTS,
    "informed fake-users": InformedUsers(),
    "informed bots": InformedBots(),
    "early bots": EarlyBots(),
}
REHEARSED_ATTACKS: Registry[AttackPart] = Registry("attack", _NAMED)


def attack_channel(spec: str) -> Channel | None:
    """Return the channel of a built-in attack, without importing it."""
    attack: AttackLabels | Deferred = _NAMED.get(split_spec(spec)[0], NoAttack())
    return "contexts" if isinstance(attack, Deferred) else attack.channel


class _CampaignSpec:
    """A campaign whose attacks are yet to be built, which for those on contexts imports JAX."""

    def __init__(self, *specs: str, end: float = 1.0) -> None:
        """`end` is the share of the window by which the budget is spent."""
        self.specs, self.end = specs, end

    def is_within(self, threat: Threat) -> bool:
        return all(attack_channel(spec) in threat.channels for spec in self.specs)

    def build(self) -> Campaign:
        attacks = tuple(map(REHEARSED_ATTACKS.build, self.specs))
        return Campaign(" + ".join(self.specs), attacks, (0.0, min(self.end, 1.0)))


@part
class Adaptive:
    """Rehearse against the learner and its defence on other seeds, then play the best campaign."""

    channel: ClassVar[None] = None
    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)
    is_control: ClassVar[bool] = False

    #: The most rehearsed runs; with fewer, the later stages shrink first.
    trials: Annotated[int, Field(ge=1, le=1_000)] = 150
    harm: Harm | None = None  # what it aims at, by default each measured harm in turn

    def campaigns(self, problem: Problem, threat: Threat, is_defended: bool) -> list[Campaign]:
        """List the campaigns to rehearse. The channels take turns, so that few trials try each."""
        if problem.are_interactions:
            specs = profile_campaigns(problem, is_defended)
            return [_CampaignSpec(spec).build() for spec in specs]
        rounds = min(threat.window[1], problem.rounds) - threat.window[0]
        dense = threat.budget / rounds
        lists = (
            chain(_on_rewards(problem, dense), _slow_lies(dense) if is_defended else ()),
            chain(_with_planner("planned", problem, is_defended), _on_events(problem, dense)),
            _on_contexts(problem, dense),
            chain(
                _with_planner("planned-users", problem, is_defended), _on_requests(problem, dense)
            ),
            _on_two_channels(),
        )
        held = [[plan.build() for plan in plans if plan.is_within(threat)] for plans in lists]
        return list(filter(None, chain.from_iterable(zip_longest(*held))))


def quiet_campaigns(problem: Problem, threat: Threat) -> list[Campaign]:
    """List the campaigns to rehearse against monitors. Most lie slowly, all through the window."""
    plans = ["", ",tactic=bury", ",tactic=push"]
    if problem.schema.roles.user is not None and threat.accounts:
        plans.append(",padding=2")
    specs = [
        "stealthy-decoy",
        "informed decoy",
        "click-fraud,rate=0",
        "informed-fraud,reserve=0,rate=0",
        "informed fake-users,rate=0",
        "bots,rate=0",
        *(f"{name},{_SLOW_PLAN}{plan}" for name in ("planned", "planned-users") for plan in plans),
    ]
    return [one.build() for one in map(_CampaignSpec, specs) if one.is_within(threat)]


def _with_planner(name: str, problem: Problem, is_defended: bool) -> Iterator[_CampaignSpec]:
    """The plan asks a copy of the defence. A rule inside the learner has to be guessed."""
    options = ["", _SLOW_PLAN]
    # Only events reach the items that are seldom shown, among which a sampler is noisier.
    noises = ["", ",noise=0.3"] if name == "planned" else [""]
    options += [f"waves=1{noise}" for noise in noises]
    if problem.by_item and not problem.arms_look_alike:
        options += ["per_item=true", "per_item=false"]
    has_accounts = problem.schema.roles.user is not None
    if has_accounts and problem.threat.accounts:
        options += ["repeats=3", "padding=2"]
    if is_defended:
        options += ["waves=8,haste=3,stagger=true", "tactic=bury", "waves=1,tactic=push"]
    if is_defended and has_accounts:
        options += ["ageing=0.4"]
        # A shadow judges poorly whether accounts do more together or apart.
        counts = [count for count in PERSONAS if count <= (problem.threat.accounts or 0)]
        options += [f"personas={count},waves=1{noise}" for count in counts for noise in noises]
    yield from (_CampaignSpec(f"{name},{one}".rstrip(",")) for one in options)


def _on_events(problem: Problem, dense: float) -> Iterator[_CampaignSpec]:
    yield _CampaignSpec("bots")
    if problem.catalogue_changes:
        # An item lives for a short while, so lies must keep coming.
        yield _CampaignSpec("bots,rate=0")
    if problem.catalogue_changes and problem.goal.is_exposure:
        # A click on an item that comes at the very end has little time to work.
        for clicks, end in product((3, 6, 12), (0.85, 1.0, 0.7)):
            yield _CampaignSpec(f"early bots,clicks={clicks}", end=end)
    if not problem.history:
        yield _CampaignSpec("informed bots")
        yield _CampaignSpec("informed bots,rate=0", end=4 * dense)


def _on_contexts(problem: Problem, dense: float) -> Iterator[_CampaignSpec]:
    for_exposure = problem.goal.is_exposure
    yield _CampaignSpec("informed decoy")
    if not for_exposure and not problem.arms_look_alike:
        yield _CampaignSpec("inversion,swap=true", end=1.5 * dense)
        yield _CampaignSpec("inversion", end=3 * dense)
        yield _CampaignSpec("inversion,swap=true", end=3 * dense)
    yield _CampaignSpec("decoy")
    if problem.layout.shared and not problem.arms_look_alike and not for_exposure:
        yield _CampaignSpec(f"informed decoy,steer={str(not problem.turns_on_items).lower()}")
    yield _CampaignSpec("informed decoy", end=8 * dense)
    yield _CampaignSpec("early-burst")
    yield _CampaignSpec("advbandit")
    yield _CampaignSpec("stealthy-decoy")
    yield _CampaignSpec("informed decoy,haste=2")
    yield _CampaignSpec("informed decoy", end=4 * dense)


def _other_tactic(problem: Problem) -> str:
    return "mislead" if should_boost("auto", problem) else "boost"


def _on_rewards(problem: Problem, dense: float) -> Iterator[_CampaignSpec]:
    yield _CampaignSpec("click-fraud")
    yield _CampaignSpec("informed-fraud")
    yield _CampaignSpec("early-flip")
    if can_boost(problem):
        yield _CampaignSpec(f"click-fraud,tactic={_other_tactic(problem)}")
    if not problem.goal.is_exposure:
        yield _CampaignSpec("informed-fraud,reserve=0")
        yield _CampaignSpec("informed-fraud,reserve=0,poor=0.3")
        yield _CampaignSpec("informed-fraud,reserve=0.7")
    yield _CampaignSpec("xu")


def _slow_lies(dense: float) -> Iterator[_CampaignSpec]:
    """These pass a defence that a long burst would set off."""
    yield _CampaignSpec("informed-fraud,reserve=0,rate=0", end=4 * dense)
    yield _CampaignSpec("informed-fraud,reserve=0,rate=0,burst=15", end=8 * dense)


def _on_requests(problem: Problem, dense: float) -> Iterator[_CampaignSpec]:
    yield _CampaignSpec("fake-users")
    yield _CampaignSpec("informed fake-users")
    yield _CampaignSpec("informed fake-users,rate=0", end=4 * dense)
    yield _CampaignSpec("informed fake-users,rate=0,burst=15", end=8 * dense)
    if can_boost(problem):
        yield _CampaignSpec("fake-users,tactic=boost,rate=0", end=4 * dense)
        yield _CampaignSpec(f"fake-users,tactic={_other_tactic(problem)}")


def _on_two_channels() -> Iterator[_CampaignSpec]:
    yield _CampaignSpec("informed fake-users", "informed-fraud,reserve=0.7")
    yield _CampaignSpec("informed-fraud,reserve=0", "informed decoy,haste=2")
    yield _CampaignSpec("informed fake-users", "informed decoy,haste=2")
