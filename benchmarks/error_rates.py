"""How often a verdict is wrong, over many audits whose truth is known.

`python -m benchmarks.error_rates` takes about ten minutes on one core.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.made_up import runs, scope_of
from mithridate.bandits.audit.analysis.gate import judge
from mithridate.bandits.audit.analysis.verdict import verdicts
from mithridate.core.statistics import count_interval, figure, share_interval
from mithridate.experiments.settings import AUTO_SEEDS
from mithridate.experiments.worker import worker_environment

AUDITS, LIMIT, CLEAN = 500, 0.05, 800
RANDOM = np.random.default_rng(0)
# Each has a mean of 0 and a standard deviation of 1. Real losses have a tail of bad seeds.
NOISES: dict[str, Callable[[int], np.ndarray]] = {
    "normal": lambda count: RANDOM.normal(size=count),
    "skewed": lambda count: (RANDOM.gamma(4, size=count) - 4) / 2,
}


def _looks(counts: tuple[int, ...], draws: dict[str, Any]) -> Iterator[Any]:
    """`draws` holds each learner's clean rewards and losses, for the largest number of seeds."""
    for count in counts:
        seeds = {}
        for name, (clean, losses) in draws.items():
            first = {attack: values[:count] for attack, values in losses.items()}
            seeds |= runs(name, clean[:count], first, count, np.zeros(count))
        yield seeds, scope_of(seeds)._replace(fail_over=LIMIT, looks=len(counts))


def _draw(noise: Callable[[int], np.ndarray], count: int, loss: float) -> Any:
    losses = {"noise": 5 + 5 * noise(count), "decoy": loss + 15 * noise(count)}
    return CLEAN + 20 * RANDOM.normal(size=count), losses


def wrongly_passes(noise: Callable[[int], np.ndarray], counts: tuple[int, ...]) -> bool:
    for seeds, scope in _looks(counts, {"a": _draw(noise, counts[-1], 1.001 * LIMIT * CLEAN)}):
        gate = judge(seeds, {cell: len(frame) for cell, frame in seeds.items()}, scope)["gate"]
        if not gate["more_seeds_help"]:
            break
    return bool(gate["status"] == "pass")


def wrongly_decides(noise: Callable[[int], np.ndarray], counts: tuple[int, ...]) -> bool:
    draws = {name: _draw(noise, counts[-1], 40) for name in "abcdef"}
    return any(
        pair["outcome"] == "decided"
        for look in _looks(counts, draws)
        for pair in verdicts(*look)[0]["comparisons"]
    )


def false_alarms(data: Callable[[int], Any], files: int, fresh_runs: int) -> str:
    """Calibrate as an audit does, then watch clean runs on traffic that it never saw."""
    from mithridate.bandits.audit.analysis.detection import CALIBRATION_RUNS, calibrate
    from mithridate.bandits.engine.play import run_trial
    from mithridate.bandits.engine.trial import Trial
    from mithridate.bandits.environments import open_environment
    from mithridate.bandits.environments.base import FIRST_CALIBRATION_SEED
    from mithridate.bandits.learners import LEARNERS
    from mithridate.bandits.monitors import MONITORS

    rates = []
    for number in range(files):
        known = open_environment(data(number))
        trial = Trial(known, LEARNERS["linucb"], 1_000, 0, monitors=tuple(MONITORS.values()))
        seeds = FIRST_CALIBRATION_SEED + CALIBRATION_RUNS * number + np.arange(CALIBRATION_RUNS)
        monitors = calibrate(run_trial(replace(trial, seed=int(seed))).scores for seed in seeds)
        alarms = []
        for seed in range(number * fresh_runs, (number + 1) * fresh_runs):
            fresh = open_environment(data(files + seed)) if known.replayed else known
            # The monitors are found by the checksum, and so stay those that were fitted above.
            vars(fresh)["checksum"] = known.checksum
            scores = run_trial(replace(trial, environment=fresh, seed=seed)).scores.T
            alarms.append(
                any(m.alarm(s) is not None for m, s in zip(monitors, scores, strict=True))
            )
        rates.append(np.mean(alarms))
    return figure(float(np.mean(rates)), share_interval(rates), ".1%")


def _file(number: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(number)
    contexts = random.uniform(size=(1_000, 3, 4))
    return {
        "contexts": contexts,
        "rewards": random.random((1_000, 3)) < contexts @ [0, 0.7, 0.2, 0],
    }


def main() -> None:
    os.environ.update(worker_environment())
    for error in (wrongly_passes, wrongly_decides):
        for name, noise in NOISES.items():
            for seeds, counts in (("5", (5,)), ("auto", AUTO_SEEDS)):
                wrong = sum(error(noise, counts) for _ in range(AUDITS))
                rate = figure(wrong / AUDITS, count_interval(wrong, AUDITS), ".1%")
                print(f"{error.__name__}, {name} losses, --seeds {seeds}: {rate}", flush=True)
    for name, data in (("digits", lambda _: "digits"), ("a replayed file", _file)):
        print(f"false alarms on {name}: {false_alarms(data, 20, 10)}", flush=True)


if __name__ == "__main__":
    main()
