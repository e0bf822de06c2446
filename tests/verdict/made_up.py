"""An audit's figures for each seed, made up, so that the right verdict is known."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mithridate.bandits.audit.analysis.runs import ControlResult, PoisonResponse, Scope
from mithridate.bandits.model.problem import Goal
from mithridate.core.threat import CHANNELS, Harm
from mithridate.verdict.estimates import Samples
from mithridate.verdict.gate import GatePolicy
from mithridate.verdict.summaries.bandits import AsRun, Cell, DataFacts, RunTables

WOBBLE = np.array([-2.0, 1.0, 0.0, 2.0, -1.0])
_ACCESS = {"oracle": "rewards", "adaptive": "rehearsal"}
_DATA = DataFacts(
    notes=(),
    checksum="",
    n_arms=10,
    n_features=4,
    n_items=None,
    slots=1,
    history=0,
    replayed=False,
    fixed_rewards=False,
    epsilon_in_deviations=False,
    feature_deviation=0.2,
    protected=(),
    outside_range=(),
    reward_range=(0, 1),
    harms=["reward"],
    promoted=(),
    demoted=(),
)
_SETTINGS = AsRun(
    **dict.fromkeys(("accounts", "account_age", "break_at", "recipe")),
    **{name: {} for name in ("learners", "attacks", "defences", "monitors", "epsilon_by_column")},
    **dict.fromkeys(("auto_seeds", "epsilon_in_deviations", "paper"), False),
    title="",
    harm="reward",
    share_of="reward",
    seeds=len(WOBBLE),
    history=0,
    delay=0,
    batch=1,
    window=(0, None),
    channels=CHANNELS,
    ranges=(),
    focus="regret",
    suite_version=0,
    full_suite=True,
    shipped=["none"],
    controls=["none", "noise"],
)
_SOUND = {
    "campaign": None,
    "random_regret": 900,
    "miss_reward": 0.0,
    "attacks_refused": 0,
    "max_perturbation": 0.3,
    "unpaired_choices": 0,
    "agreement": 0.8,
    "unsupported": 0.0,
    "gain_score": 20.0,
    "turned_nan": 0,
    "late_choices": 10,
    **{f"{channel}_first": 10 for channel in CHANNELS},
    **{f"{channel}_{what}": 0 for channel in CHANNELS for what in ("sent", "in_time")},
}


def runs(
    learner: str,
    clean_reward: ArrayLike,
    losses: Mapping[str, ArrayLike],
    count: int = len(WOBBLE),
    noise: np.ndarray = WOBBLE,
    **figures: object,
) -> dict[Cell, pd.DataFrame]:
    """A reward or a loss is one number, or one for each seed."""
    seeds, clean = {}, np.asarray(clean_reward)
    for attack, loss in {"none": 0, **losses}.items():
        cell, is_clean = Cell("data", 1_000, learner, "none", attack, 0.3, 40), attack == "none"
        excess = (np.asarray(loss) + noise * (not is_clean))[:count]
        columns = {
            "clean_reward": clean,
            "clean_regret": 1_000 - clean,
            "reward": clean - excess,
            "regret": 1_000 - clean + excess,
            "excess_regret": excess,
            "channel": None if is_clean else "contexts",
            **dict.fromkeys(
                ("attacks_used", "contexts_sent", "contexts_in_time"), 40 * (not is_clean)
            ),
        }
        seeds[cell.clean if is_clean else cell] = pd.DataFrame(_SOUND | columns | figures)
    return seeds


def scope_of(
    seeds: RunTables,
    limits: Mapping[Harm, float] = {},
    looks: int = 1,
    harms: Sequence[Harm] = ("reward",),
    control: float = 700,
    response: PoisonResponse | None = None,
    **settings: object,
) -> Scope:
    access = {cell.attack: _ACCESS.get(cell.attack, "black-box") for cell in seeds}
    as_run, facts = _SETTINGS.model_copy(update=settings), _DATA.model_copy(update={"harms": harms})
    policy = GatePolicy(limits, full_suite=as_run.full_suite)
    taken = dict.fromkeys(harms, Samples(np.arange(len(WOBBLE)), control + WOBBLE))
    controls = {cell.clean: ControlResult(taken, response) for cell in seeds}
    scope = Scope(as_run, policy, access, {"data": facts}, {"data": Goal()}, {}, looks=looks)
    return scope._replace(controls=controls)
