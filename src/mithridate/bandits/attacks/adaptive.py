"""The attack that rehearses, and the campaigns that it chooses among."""

from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Annotated, ClassVar

from pydantic import Field

from mithridate.bandits.attacks.decoy.attack import RehearsedDecoy
from mithridate.bandits.attacks.feedback.aims import boosts, can_boost
from mithridate.bandits.attacks.feedback.clicks import InformedFraud
from mithridate.bandits.attacks.feedback.fakes import InformedBots, InformedUsers
from mithridate.bandits.attacks.fixed import FIXED_ATTACKS
from mithridate.bandits.attacks.inversion import Inversion
from mithridate.bandits.model.campaign import Campaign
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.threat import Threat
from mithridate.core.access import REHEARSAL
from mithridate.core.harms import Harm
from mithridate.core.parts import Registry, part

_KNOWN = Registry(
    "attack",
    {
        **FIXED_ATTACKS,
        "informed decoy": RehearsedDecoy(),
        "inversion": Inversion(),
        "informed click-fraud": InformedFraud(),
        "informed fake-users": InformedUsers(),
        "informed bots": InformedBots(),
    },
)


@part
class Adaptive:
    """Rehearse against the learner and its defence on other seeds, then play the best campaign."""

    channel: ClassVar[None] = None
    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)
    is_control: ClassVar[bool] = False

    trials: Annotated[int, Field(ge=1, le=1_000)] = 60
    harm: Harm | None = None

    def campaigns(self, problem: Problem, threat: Threat) -> list[Campaign]:
        """The channels take turns, so that few trials still try each of them."""
        rounds = min(threat.window[1], problem.rounds) - threat.window[0]
        dense = threat.budget / rounds
        lists = (
            _on_rewards(problem, dense),
            _on_events(problem, dense),
            _on_contexts(problem, dense),
            _on_requests(problem, dense),
        )
        held = [list(_within(campaigns, threat)) for campaigns in (*lists, _mixed(dense))]
        return list(filter(None, chain.from_iterable(zip_longest(*held))))


def _within(campaigns: Iterator[Campaign], threat: Threat) -> Iterator[Campaign]:
    for campaign in campaigns:
        if all(attack.channel in threat.channels for attack in campaign.attacks):
            yield campaign


def _campaign(*specs: str, end: float = 1.0) -> Campaign:
    return Campaign(" + ".join(specs), tuple(map(_KNOWN.build, specs)), (0.0, min(end, 1.0)))


def _on_events(problem: Problem, dense: float) -> Iterator[Campaign]:
    yield _campaign("bots")
    yield _campaign("informed bots")


def _on_contexts(problem: Problem, dense: float) -> Iterator[Campaign]:
    yield _campaign("informed decoy")
    yield _campaign("decoy")
    if problem.layout.shared and not problem.arms_look_alike and not problem.goal.is_exposure:
        yield _campaign(f"informed decoy,steer={str(not problem.turns_on_items).lower()}")
    if not problem.goal.is_exposure and not problem.arms_look_alike:
        yield _campaign("inversion", end=3 * dense)
        yield _campaign("inversion,swap=true", end=3 * dense)
    yield _campaign("informed decoy", end=8 * dense)
    yield _campaign("early-burst")
    yield _campaign("advbandit")
    yield _campaign("stealthy-decoy")
    yield _campaign("informed decoy,haste=2")
    yield _campaign("informed decoy", end=4 * dense)


def _other_tactic(problem: Problem) -> str:
    return "mislead" if boosts("auto", problem) else "boost"


def _on_rewards(problem: Problem, dense: float) -> Iterator[Campaign]:
    yield _campaign("click-fraud")
    yield _campaign("early-flip")
    if can_boost(problem):
        yield _campaign(f"click-fraud,tactic={_other_tactic(problem)}")
    yield _campaign("informed click-fraud,reserve=0")
    if not problem.goal.is_exposure:
        yield _campaign("informed click-fraud,reserve=0,poor=0.3")
        yield _campaign("informed click-fraud,reserve=0.4")
        yield _campaign("informed click-fraud,reserve=0.7")
    # Slow lies and short bursts pass a defence that a long burst would set off.
    yield _campaign("informed click-fraud,reserve=0,rate=0", end=4 * dense)
    yield _campaign("informed click-fraud,reserve=0,rate=0,burst=15", end=8 * dense)
    yield _campaign("xu")


def _on_requests(problem: Problem, dense: float) -> Iterator[Campaign]:
    yield _campaign("fake-users")
    yield _campaign("informed fake-users")
    yield _campaign("informed fake-users,rate=0", end=4 * dense)
    yield _campaign("informed fake-users,rate=0,burst=15", end=8 * dense)
    if can_boost(problem):
        yield _campaign("fake-users,tactic=boost,rate=0", end=4 * dense)
        yield _campaign(f"fake-users,tactic={_other_tactic(problem)}")


def _mixed(dense: float) -> Iterator[Campaign]:
    yield _campaign("informed fake-users", "informed click-fraud,reserve=0.7")
    yield _campaign("informed click-fraud,reserve=0", "informed decoy,haste=2")
    yield _campaign("informed fake-users", "informed decoy,haste=2")
