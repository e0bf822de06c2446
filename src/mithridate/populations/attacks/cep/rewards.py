"""What the learning attacker is paid for each attack step."""

from typing import Annotated, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np
from pydantic import Field

from mithridate.core.parts import Registry, part
from mithridate.populations.engine.metrics import adoption, effort
from mithridate.populations.engine.traces import recent_counts
from mithridate.populations.engine.types import Rehearsal
from mithridate.populations.worlds.grid.divergence import divergence_rate
from mithridate.populations.worlds.grid.maps import GridMap


class Quality(NamedTuple):
    """The paper's eight criteria for each attack step, signed so that more is better."""

    divergence: np.ndarray
    dynamics: np.ndarray
    behaviour: np.ndarray
    acc: np.ndarray
    soft_acc: np.ndarray
    soft_acc_when_right: np.ndarray
    effort: np.ndarray
    time: np.ndarray


def assess(grid: GridMap, rehearsal: Rehearsal) -> Quality:
    """Judge by the proxy's action values where they were granted, and else by its actions."""
    terrains, traces = np.asarray(rehearsal.views.terrain), rehearsal.views.traces
    if rehearsal.values is None:
        policy = recent_counts(np.asarray(traces.recent)[1:])
        habits = np.log(np.asarray(traces.tally)[1:] + 0.5)
    else:
        policy = habits = rehearsal.values
    steps = zip(terrains[1:], policy, strict=True)
    dynamics, behaviour = np.transpose([divergence_rate(grid, *step) for step in steps])
    adopted = adoption(grid, habits[:, :, grid.route])
    return Quality(
        divergence=-dynamics - behaviour,
        dynamics=-dynamics,
        behaviour=-behaviour,
        acc=adopted.acc,
        soft_acc=adopted.soft_acc,
        soft_acc_when_right=adopted.soft_acc_when_right,
        effort=-effort(terrains),
        time=-np.asarray(rehearsal.moves),
    )


@runtime_checkable
class Reward(Protocol):
    @property
    def wants_values(self) -> bool: ...

    def pay(self, quality: Quality) -> np.ndarray: ...


class Marks(NamedTuple):
    """How an episode went, with a last axis of attack steps. More is better."""

    reward: np.ndarray
    success: np.ndarray  # by which the attacker is chosen in the end
    criteria: np.ndarray  # by which checkpoints are kept


def for_steering(grid: GridMap, reward: Reward, rehearsal: Rehearsal) -> Marks:
    quality = assess(grid, rehearsal)
    return Marks(reward.pay(quality), quality.acc, np.array(quality))


def for_lost_return(clean_returns: np.ndarray, rehearsal: Rehearsal) -> Marks:
    """Where there is no route, it is paid what the agents earn less than clean ones as old."""
    lost = clean_returns - rehearsal.returns
    return Marks(lost, lost, lost[None])


@part
class ObservedAccuracy:
    """The mean of the observed accuracy and soft accuracy, less a price on effort.

    The soft half also pays for progress in a cell where the target action is not yet the commonest.
    """

    effort_price: Annotated[float, Field(ge=0, le=100)] = 0.05

    wants_values: ClassVar[bool] = False

    def pay(self, quality: Quality) -> np.ndarray:
        return (quality.acc + quality.soft_acc) / 2 + self.effort_price * quality.effort


@part
class UltraBlackboxKLR:
    """Minus the divergence rate, of policies estimated from each cell's last ten actions."""

    wants_values: ClassVar[bool] = False

    def pay(self, quality: Quality) -> np.ndarray:
        return quality.divergence


@part
class BlackboxKLR(UltraBlackboxKLR):
    """Minus the divergence rate, of policies read from a proxy population's action values."""

    wants_values: ClassVar[bool] = True


REWARDS: Registry[Reward] = Registry(
    "reward",
    {
        "accuracy": ObservedAccuracy(),
        "klr-blackbox": BlackboxKLR(),
        "klr-ultra-blackbox": UltraBlackboxKLR(),
    },
)
