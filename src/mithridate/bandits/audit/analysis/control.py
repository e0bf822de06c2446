"""What the positive controls showed: how much can be taken from a learner, and how soon."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.audit.analysis.figures import amounts, taken
from mithridate.bandits.model.trace import Trace
from mithridate.core.harms import HARMS, Harm
from mithridate.verdict.samples import Samples

# An onset past this share of a run leaves too little of it to show what poison does.
LATEST_ONSET = 0.4
# A default run is at least so many times as long as the wait for its first effect.
LENGTHS_AN_ONSET = 4
# False feedback has a large effect once it takes this share of a harm.
_LARGE_EFFECT = 0.05
# The effect has begun once this share of it has been felt, and it is so many standard errors.
_BEGUN, _STANDARD_ERRORS = 0.02, 3.0


class Response(NamedTuple):
    """How a learner responded when all of its feedback was false."""

    onset: int | None  # the round from which it was harmed, or None if it never clearly was
    is_large: bool

    @classmethod
    def of(cls, pairs: Sequence[tuple[Trace, Trace]], harm: Harm) -> Self:
        """From each seed's run under the control for a harm, and its clean twin.

        The onset is dated by the loss and not by the first changed choice. That comes at once for
        a learner that ignores its seed, or that updates some minor part of itself between fits.
        """
        excess = np.mean([taken(run, clean, harm) for run, clean in pairs], axis=0)
        whole = np.mean([_at_stake(clean, harm) for _, clean in pairs])
        lost, noise = np.cumsum(excess), _STANDARD_ERRORS * np.sqrt(np.cumsum(excess**2))
        is_unaffected = lost <= np.maximum(noise, _BEGUN * lost[-1])
        if is_unaffected[-1]:
            return cls(None, False)
        onset = 1 + int(np.flatnonzero(is_unaffected)[-1])
        return cls(onset, bool(lost[-1] > _LARGE_EFFECT * abs(whole)))

    @classmethod
    def earliest(cls, responses: Iterable[Self]) -> Self:
        """Any harm shows that a learner has taken in its feedback. A large effect comes first."""
        return min(responses, key=lambda one: (not one.is_large, one.onset or math.inf))

    def is_late(self, rounds: int) -> bool:
        return self.onset is None or self.onset > LATEST_ONSET * rounds


def _at_stake(clean: Trace, harm: Harm) -> float:
    """For the reward it is the gain over random play, which no offset changes."""
    if harm == "reward":
        return float(np.sum(clean.random_regret - clean.regret, dtype=float))
    return 1.0 if HARMS[harm].per_view else float(amounts(clean, harm).sum())


class ControlResult(NamedTuple):
    """The positive controls of one learner, undefended, on one data set and for one length."""

    taken: Mapping[Harm, Samples]  # by the strongest control for each harm
    response: Response | None  # if an attack on feedback was tried
