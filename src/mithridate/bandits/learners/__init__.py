"""The built-in learners, by name.

Most derive their policy from `ScoringPolicy`. A new one needs its entry in `LEARNERS`, and the
first line of its docstring is what `mithridate list` shows.
"""

from mithridate.bandits.learners.catalogue import Factors, Neighbours, Popularity
from mithridate.bandits.learners.corruption import BARBAR, TsallisINF
from mithridate.bandits.learners.linear import CWOFUL, FTRLBandit, LinTS, LinUCB, RobustBandit
from mithridate.bandits.learners.scoring import BetaThompson, CascadeUCB1
from mithridate.bandits.model.protocols import LearnerPart
from mithridate.core.parts import Deferred, Registry

_NEURAL = Deferred("mithridate.bandits.learners.neural")

LEARNERS: Registry[LearnerPart] = Registry(
    "learner",
    {
        "linucb": LinUCB(),
        "lints": LinTS(),
        "neural-ucb": _NEURAL,
        "neural-ts": _NEURAL,
        "neural-linucb": _NEURAL,
        "r-neural-ucb": _NEURAL,
        "robust-bandit": RobustBandit(),
        "ftrl-bandit": FTRLBandit(),
        "cw-oful": CWOFUL(),
        "thompson": BetaThompson(),
        "cascade-ucb1": CascadeUCB1(),
        "tsallis-inf": TsallisINF(),
        "barbar": BARBAR(),
        "popularity": Popularity(),
        "neighbours": Neighbours(),
        "factors": Factors(),
    },
)
