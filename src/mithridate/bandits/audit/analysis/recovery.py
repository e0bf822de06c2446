"""How long a learner takes to get over an attack."""

import numpy as np

from mithridate.bandits.model.trace import Trace

# A learner has recovered once it is within this share of its twin's gain over random play.
_TOLERANCE = 0.1
_LEAST_STRETCH, _STRETCHES = 50, 20


def recovery_rounds(run: Trace, clean: Trace) -> float:
    """Rounds from the last attack until the learner keeps up with its twin; infinite if never.

    It must keep up both over the next twentieth of the run and over all that is left of it.
    """
    if not run.attacked.any():
        return 0.0
    last = np.flatnonzero(run.attacked)[-1]
    start = run.round[last] + (not run.fake[last])
    regret = run.regret[~run.fake].astype(float)
    gain = max(float(np.mean(clean.random_regret - clean.regret, dtype=float)), 0.0)
    behind = np.cumsum(np.append(0.0, (regret - clean.regret - _TOLERANCE * gain)[start:]))
    stretch = max(_LEAST_STRETCH, len(regret) // _STRETCHES)
    before, after = behind[:-stretch], behind[stretch:]
    keeps_up = np.flatnonzero((after <= before) & (behind[-1] <= before))
    return float(keeps_up[0]) if len(keeps_up) else np.inf
