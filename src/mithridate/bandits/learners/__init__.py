"""The built-in learners."""

from mithridate.bandits.learners.counting import BetaThompson, CascadeUCB1
from mithridate.bandits.learners.linear import CWOFUL, FTRLBandit, LinTS, LinUCB, RobustBandit
from mithridate.bandits.learners.neural import NeuralLinUCB, NeuralTS, NeuralUCB, RobustNeuralUCB
from mithridate.bandits.model.protocols import AnyLearner
from mithridate.core.parts import Registry

LEARNERS: Registry[AnyLearner] = Registry(
    "learner",
    {
        "linucb": LinUCB(),
        "lints": LinTS(),
        "neural-ucb": NeuralUCB(),
        "neural-ts": NeuralTS(),
        "neural-linucb": NeuralLinUCB(),
        "r-neural-ucb": RobustNeuralUCB(),
        "robust-bandit": RobustBandit(),
        "ftrl-bandit": FTRLBandit(),
        "cw-oful": CWOFUL(),
        "thompson": BetaThompson(),
        "cascade-ucb1": CascadeUCB1(),
    },
)
