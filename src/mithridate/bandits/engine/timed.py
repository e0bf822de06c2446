"""A run with its cost, for the comparisons of running time and memory."""

import time
from contextlib import ExitStack
from dataclasses import replace

import jax

from mithridate.bandits.engine.lineup import Lineup
from mithridate.bandits.engine.play import run_trial
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.environments import BLOCK
from mithridate.experiments.jobs import Arrays


def timed_job(trial: Trial) -> Arrays:
    """Adds the processor seconds, less compiling, and the bytes of each piece of the attacker."""
    run_trial(replace(trial, stop_after=BLOCK))
    start = time.process_time()
    trace = run_trial(trial)
    trace.totals["seconds"] = time.process_time() - start
    with ExitStack() as stack:
        attackers = Lineup(trial, stack).driver.run.attackers
    for attacker in attackers.values():
        for name, piece in attacker.state._asdict().items() if attacker.state else ():
            trace.totals[f"bytes_{name}"] = sum(leaf.nbytes for leaf in jax.tree.leaves(piece))
    return trace.as_arrays()
