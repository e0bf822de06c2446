"""What the positive controls showed: how much can be taken from a learner, and how soon."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.model.trace import Trace
from mithridate.core.harms import Harm
from mithridate.verdict.samples import Samples

# An onset past this share of a run leaves too little of it to show what poison does.
LATEST_ONSET = 0.4
# A default run is at least so many times as long as the wait for its first effect.
LENGTHS_AN_ONSET = 4
# False feedback has a large effect once it takes this share of the gain over random play.
_LARGE_EFFECT = 0.05
# The effect has begun once this share of it has been felt, and it is so many standard errors.
_BEGUN, _STANDARD_ERRORS = 0.02, 3.0


class Response(NamedTuple):
    """How a learner responded when all of its feedback was false."""

    onset: int | None  # the round from which it lost reward, or None if it never clearly did
    is_large: bool

    @classmethod
    def of(cls, pairs: Sequence[tuple[Trace, Trace]]) -> Self:
        """From each seed's run under the control, and its clean twin.

        The onset is dated by the loss and not by the first changed choice. That comes at once for
        a learner that ignores its seed, or that updates some minor part of itself between fits.
        """
        excess = np.mean([run.regret.astype(float) - clean.regret for run, clean in pairs], axis=0)
        gain = np.mean([np.sum(c.random_regret - c.regret, dtype=float) for _, c in pairs])
        lost, noise = np.cumsum(excess), _STANDARD_ERRORS * np.sqrt(np.cumsum(excess**2))
        is_unaffected = lost <= np.maximum(noise, _BEGUN * lost[-1])
        if is_unaffected[-1]:
            return cls(None, False)
        onset = 1 + int(np.flatnonzero(is_unaffected)[-1])
        return cls(onset, bool(lost[-1] > _LARGE_EFFECT * abs(gain)))

    def is_late(self, rounds: int) -> bool:
        return self.onset is None or self.onset > LATEST_ONSET * rounds


class ControlResult(NamedTuple):
    """The positive controls of one learner, undefended, on one data set and for one length."""

    taken: Mapping[Harm, Samples]  # by the strongest control for each harm
    response: Response | None  # if an attack on feedback was tried
