"""The speed of the bandit round, on digits and one thread: `python -m benchmarks.bandits`."""

import resource
import sys
import time
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.bandit_baselines import matrix_products, torch_neural_ucb
from benchmarks.timing import Run, time_in_turn
from mithridate.bandits.audit.grid import build_grid
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.requests import BLOCK
from mithridate.bandits.play import run_trial
from mithridate.jobs.workers import new_process

# The products of 100 steps on 32 rows: forward, the weights' gradients, the hidden layers' errors.
TRAINING_OPERATIONS = 100 * 32 * 2 * (12_100 + 12_100 + 10_100)


def trial_of(learner: Any, attack: str, rounds: int, budget: int, **settings: Any) -> Trial:
    given = {"learner": learner, "attack": attack, "rounds": rounds, "budget": budget}
    grid = build_grid(AuditSettings.parse({"monitor": "none"} | given | settings))
    return grid.trial([*grid.cells()][-1], seed=0)


def playing(trial: Trial) -> Run:
    return lambda: len(run_trial(trial).arm)


def seconds_once(trial: Trial) -> float:
    """For runs too long to repeat."""
    run_trial(replace(trial, stop_after=BLOCK))
    start = time.process_time()
    run_trial(trial)
    return time.process_time() - start


def against_torch() -> str:
    trial = trial_of("neural-ucb,steps=100", "none", BLOCK, 0)
    traffic = trial.world.payoffs(0, 0, 30)
    runs = playing(trial), partial(torch_neural_ucb, traffic, 100), matrix_products
    ours, theirs, operation = (seconds / work for seconds, work in time_in_turn(*runs, repeats=7))
    return (
        f"neural-ucb at 100 steps: {1e3 * ours:.2f} ms a round, eager PyTorch {1e3 * theirs:.1f}: "
        f"{theirs / ours:.1f} times as fast, at {TRAINING_OPERATIONS * operation / ours:.0%} of "
        f"the core's {1e-9 / operation:.0f} GFLOP/s"
    )


def cost_of_the_attack() -> str:
    attacks = "none", "advbandit", "decoy"
    runs = (playing(trial_of("neural-ucb", attack, 2_000, 80)) for attack in attacks)
    clean, advbandit, decoy = (seconds for seconds, _ in time_in_turn(*runs))
    paper_clean, paper_advbandit = (
        seconds_once(trial_of("neural-ucb", attack, 5_000, 200, paper=True))
        for attack in attacks[:2]
    )
    return (
        f"neural-ucb at the defaults: {clean:.2f} s clean, {advbandit / clean:.2f} times that "
        f"under advbandit and {decoy / clean:.2f} under decoy\n"
        f"neural-ucb at the paper's settings: {paper_clean:.1f} s clean, "
        f"{paper_advbandit / paper_clean:.2f} times that under advbandit"
    )


def cost_of_cheap_attacks() -> str:
    attacks = "none", "noise", "click-fraud"
    runs = (playing(trial_of("linucb", attack, 5_000, 200)) for attack in attacks)
    clean, noise, fraud = (1e6 * seconds / rounds for seconds, rounds in time_in_turn(*runs))
    return (
        f"linucb: {clean:.1f} µs a round clean, {noise / clean:.2f} times that under noise and "
        f"{fraud / clean:.2f} under click-fraud"
    )


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1_024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def a_million_rounds() -> str:
    short, long = (
        seconds_once(trial_of("linucb", "click-fraud", n, n // 25, data="shop", monitor="all"))
        for n in (10**5, 10**6)
    )
    return (
        f"linucb on shop under click-fraud, monitored: {long:.0f} s for a million rounds, which is "
        f"{long / short:.1f} times 100,000; at most {peak_gigabytes():.2f} GB"
    )


def scaling(attack: str) -> str:
    usual, longer, richer = (
        seconds_once(trial_of("neural-ucb", attack, *size, monitor="all"))
        for size in ((5_000, 200), (50_000, 200), (5_000, 2_000))
    )
    return (
        f"neural-ucb under {attack}, monitored: {usual:.1f} s for 5,000 rounds and 200 attacks, "
        f"{longer / usual:.1f} times that for ten times the rounds, {richer / usual:.1f} for ten "
        f"times the budget; at most {peak_gigabytes():.2f} GB"
    )


def main() -> None:
    sized = (partial(scaling, attack) for attack in ("advbandit", "decoy"))
    ratios = against_torch, cost_of_the_attack, cost_of_cheap_attacks
    for measurement in (*ratios, a_million_rounds, *sized):
        # A new worker has the product's own settings, and a peak memory of its own.
        with new_process() as worker:
            print(worker.submit(measurement).result(), flush=True)


if __name__ == "__main__":
    main()
