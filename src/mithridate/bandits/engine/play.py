"""Playing a trial, block by block: the work of a job."""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count

import jax
import numpy as np

from mithridate.bandits.engine.block import Block
from mithridate.bandits.engine.control import ShuffleControl, shuffled
from mithridate.bandits.engine.players import Players
from mithridate.bandits.engine.practice import guessed_worth
from mithridate.bandits.engine.scoring import Scorer
from mithridate.bandits.engine.traffic import traffic
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.campaign import Campaign
from mithridate.bandits.model.requests import BLOCK
from mithridate.bandits.model.trace import Trace
from mithridate.core.access import KNOWS_FUTURE
from mithridate.experiments.jobs import Arrays

_SHUFFLE_STREAM = int.from_bytes(b"shuffle")


def run_trial(trial: Trial) -> Trace:
    if KNOWS_FUTURE in trial.access and trial.schedule is None:
        unscheduled = np.full(trial.rounds, -1, np.int8)
        scores = run_trial(replace(trial, monitors=(), schedule=unscheduled)).info["score"]
        schedule = np.zeros(trial.rounds, np.int8)
        schedule[np.argsort(-scores)[: trial.threat.budget]] = 1
        trial = replace(trial, schedule=schedule)
    with ExitStack() as stack:
        return _play(trial, Players(trial, stack))


def trial_job(trial: Trial) -> Arrays:
    return run_trial(trial).as_arrays()


def timed_job(trial: Trial) -> Arrays:
    """Adds the processor seconds, less compiling, and the bytes of each piece of the attacker."""
    run_trial(replace(trial, stop_after=BLOCK))
    start = time.process_time()
    trace = run_trial(trial)
    trace.totals["seconds"] = time.process_time() - start
    with ExitStack() as stack:
        state = Players(trial, stack).staging.carried.attacker
    for name, piece in state._asdict().items() if hasattr(state, "_asdict") else ():
        trace.totals[f"bytes_{name}"] = sum(leaf.nbytes for leaf in jax.tree.leaves(piece))
    return trace.as_arrays()


def _play(trial: Trial, players: Players) -> Trace:
    run, scorer = players.run, Scorer(trial, players.problem)
    run.delivery.teach_history()
    shuffles = isinstance(trial.attack, ShuffleControl)
    spelt_out = shuffles or bool(players.staging.stage) or "contexts" in players.channels
    for first, drawn in zip(count(0, BLOCK), traffic(trial, spelt_out)):
        rounds = drawn.rounds
        if players.false_feedback:
            rounds = players.false_feedback.falsified(rounds)
        elif shuffles:
            random = np.random.default_rng([trial.seed, _SHUFFLE_STREAM, first])
            rounds = shuffled(rounds, players.problem, trial.window[0], random)
        guess = partial(guessed_worth, trial, rounds)
        block = Block(rounds, first, players.problem, drawn.luck, guess)
        fakes = run.play(block)
        scorer.add(block, fakes, drawn)
        players.monitoring.add(block, fakes)
    run.adversary.lookout.watch(min(trial.rounds, trial.stop_after))

    columns = scorer.columns()
    numbers, is_fake = columns.pop("number"), columns["fake"]
    arrival = trial.pacing.arrival(np.cumsum(~is_fake) - ~is_fake)
    columns |= {
        # With no wait, a fake is learned from before the round that it precedes.
        "arrival": (arrival - is_fake * trial.pacing.is_immediate).astype(np.int32),
        "dropped": columns["dropped"] + run.delivery.dropped[numbers],
        "verified": run.delivery.verified[numbers],
        "scores": players.monitoring.scores(len(numbers)),
    }
    totals = {
        **{f"holds_{channel}": 1.0 for channel in players.channels},
        "turned_nan": run.driver.turned_nan(),
        "accounts_used": run.adversary.accounts.used,
        **run.adversary.fakes.totals,
        **run.delivery.totals,
        **scorer.by_segment,
    }
    return replace(Trace.from_arrays(columns), totals=totals, campaign=_campaign_played(trial))


def _campaign_played(trial: Trial) -> str:
    if not isinstance(trial.attack, Campaign):
        return ""
    first, until = trial.window
    return f"{trial.attack.name} (rounds {first} to {until - 1})"
