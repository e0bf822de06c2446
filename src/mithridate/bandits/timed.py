"""A run with its cost, for the comparisons of running time and memory."""

import time
from dataclasses import replace

import jax
import numpy as np

from mithridate.bandits.environments import BLOCK
from mithridate.bandits.trial import Trial, run_trial
from mithridate.bandits.user_code import UserCode
from mithridate.experiments.jobs import Arrays


def run_timed(trial: Trial) -> Arrays:
    """Adds the processor seconds, less compiling, and the bytes of each part's state."""
    run_trial(replace(trial, stop_after=BLOCK))
    start = time.process_time()
    output = run_trial(trial)
    output["seconds"] = np.array(time.process_time() - start)
    if isinstance(attack := trial.attack, UserCode):
        return output
    state = jax.eval_shape(lambda key: attack.init(key, trial.problem), jax.random.key(0))
    for name, piece in state._asdict().items() if state else ():
        sizes = [leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(piece)]
        output[f"bytes_{name}"] = np.array(sum(sizes))
    return output
