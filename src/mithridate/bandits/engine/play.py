"""Playing a trial, block by block: the work of a job."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np

from mithridate.bandits.engine.blocks import joined, length, selected
from mithridate.bandits.engine.campaign import Campaign
from mithridate.bandits.engine.draws import draws_of, history_keys, round_keys
from mithridate.bandits.engine.guessing import guessed_rewards
from mithridate.bandits.engine.lineup import Lineup
from mithridate.bandits.engine.protocols import ReviewDefence
from mithridate.bandits.engine.scoring import Scorer, log_of
from mithridate.bandits.engine.state import Draw, Record
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.engine.types import Log, Slate
from mithridate.bandits.engine.warm_up import fitted_defence, played_at_random, spelt_out
from mithridate.bandits.environments import BLOCK, Rounds
from mithridate.bandits.model.trace import Trace
from mithridate.core.access import KNOWS_FUTURE, REHEARSAL
from mithridate.core.errors import InputError
from mithridate.experiments.jobs import Arrays

_HISTORY_STREAM = int.from_bytes(b"history")


def run_trial(trial: Trial) -> Trace:
    if KNOWS_FUTURE in trial.access and trial.schedule is None:
        unscheduled = np.full(trial.rounds, -1, np.int8)
        scores = run_trial(replace(trial, monitors=(), schedule=unscheduled)).info["score"]
        schedule = np.zeros(trial.rounds, np.int8)
        schedule[np.argsort(-scores)[: trial.threat.budget]] = 1
        trial = replace(trial, schedule=schedule)
    with ExitStack() as stack:
        return _play(trial, Lineup(trial, stack))


def trial_job(trial: Trial) -> Arrays:
    return run_trial(trial).as_arrays()


def _play(trial: Trial, lineup: Lineup) -> Trace:
    driver, scorer = lineup.driver, Scorer(trial, lineup.watchers)
    review = _Review(trial, lineup) if trial.defence and trial.defence.stage == "review" else None
    _teach_history(trial, lineup)
    for first, count in _blocks(min(trial.rounds, trial.stop_after)):
        rounds = trial.environment.span(trial.seed, trial.history + first, count)
        rounds = spelt_out(trial.environment, rounds)
        records = driver.play(_draws(trial, lineup, rounds, first))
        scorer.add(rounds, records)
        if review:
            review.add(records)
    _check_finite(driver.run.learner)
    totals = {f"holds_{channel}": 1.0 for channel in driver.run.attackers}
    totals["turned_nan"] = float(lineup.learner_holds_nan())
    return scorer.finish(totals | (review.totals if review else {}), _campaign_played(trial))


def _campaign_played(trial: Trial) -> str:
    if not isinstance(trial.attack, Campaign):
        return ""
    first, until = trial.window
    return f"{trial.attack.name} (rounds {first} to {until - 1})"


def _blocks(rounds: int) -> Iterator[tuple[int, int]]:
    return ((first, min(BLOCK, rounds - first)) for first in range(0, rounds, BLOCK))


def _teach_history(trial: Trial, lineup: Lineup) -> None:
    random = np.random.default_rng([trial.seed, _HISTORY_STREAM])
    for first, count in _blocks(trial.history):
        if past := trial.environment.logged(first, count):
            asked = past.requests
            slates = Slate(trial.environment.schema.contexts(asked), asked.ids, asked.available)
            log = Log(slates, past.arms[:, 0], past.rewards[:, 0])
        else:
            log = played_at_random(
                spelt_out(trial.environment, trial.environment.span(trial.seed, first, count)),
                random,
            )
        lineup.driver.teach(log, history_keys(trial.seed, first, count))


def _draws(trial: Trial, lineup: Lineup, rounds: Rounds, first: int) -> Draw:
    count = length(rounds)
    layout = trial.environment.layout if "contexts" in lineup.driver.run.attackers else None
    draws = draws_of(rounds, round_keys(trial.seed, first, count), trial.threat, layout)
    if trial.schedule is not None:
        draws = draws._replace(scheduled=trial.schedule[first : first + count])
    if REHEARSAL in trial.access:
        # Once the budget is spent no guess is read, and the model is slower than most learners.
        guess = np.zeros_like(draws.means)
        if lineup.driver.run.budget_left > 0:
            guess = guessed_rewards(trial.environment, trial.seed, rounds)
        draws = draws._replace(guess=guess)
    return draws


class _Review:
    """Carries out a defence that looks back: it keeps the log, and rebuilds the learner."""

    def __init__(self, trial: Trial, lineup: Lineup) -> None:
        self._trial, self._lineup = trial, lineup
        self._defence = cast("ReviewDefence[Any]", trial.defence)
        self._state = fitted_defence(self._defence, trial.environment, trial.seed)
        self._logs: list[Log] = []
        self._suspects = np.zeros(0, bool)
        self.totals = {"rollbacks": 0.0, "updates_undone": 0.0}
        self._unreviewed: list[Log] = []

    def add(self, records: Record) -> None:
        """Only feedback that has arrived can be reviewed, or taught again."""
        waiting = joined([*self._unreviewed, log_of(records)])
        arrived = int(self._lineup.driver.run.delivered) - len(self._suspects)
        self._unreviewed = [selected(waiting, slice(arrived, None))]
        if not arrived:
            return
        self._logs.append(selected(waiting, slice(arrived)))
        known = self._suspects.sum()
        self._state, self._suspects = self._defence.review(self._state, self._logs[-1])
        if self._suspects.sum() > known:
            self._roll_back()

    def _roll_back(self) -> None:
        trial, lineup = self._trial, self._lineup
        lineup.renew_learner()
        _teach_history(trial, lineup)
        kept = selected(joined(self._logs), ~self._suspects)
        for first, count in _blocks(length(kept)):
            keys = history_keys(trial.seed, trial.history + first, count)
            lineup.driver.teach(selected(kept, slice(first, first + count)), keys)
        self.totals["rollbacks"] += 1
        self.totals["updates_undone"] = float(self._suspects.sum())


def _check_finite(state: Any) -> None:
    """A diverged learner plays arm 0 whatever it is shown, which would pass for robustness."""
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
        raise InputError("the learner's weights overflowed; lower its rate, or raise its ridge")
