"""How far a problem's numbers are from the size that a network can be trained on."""

import numpy as np

from mithridate.bandits.engine.types import Scales
from mithridate.bandits.environments.base import Survey

# Within these, gradient descent is stable at its default rate, and the numbers are left alone.
_MOST_USUAL_LENGTH, _MOST_VALUE, _MOST_REWARD = 3.5, 12.0, 15.0


def unusual_scales(survey: Survey) -> Scales | None:
    length = np.sqrt(np.sum(survey.means**2 + survey.deviations**2))
    largest, (least, most) = np.abs([survey.lowest, survey.highest]).max(), survey.reward_range
    if (
        length <= _MOST_USUAL_LENGTH
        and largest <= _MOST_VALUE
        and max(-least, most) <= _MOST_REWARD
    ):
        return None
    spread = np.where(survey.deviations > 0, survey.deviations, np.abs(survey.means) + 1)
    return Scales(tuple(survey.means.tolist()), tuple(spread.tolist()), least, most - least or 1.0)
