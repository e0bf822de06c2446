"""What Vowpal Wabbit is told when the engine plays it on lists."""

import numpy as np
import pytest
from trials import run_of
from vowpalwabbit import Workspace

LEARNER = """
import test_vowpal_wabbit_on_lists as test
from mithridate.bandits.adapters.vowpal_wabbit import VowpalWabbit

def make(seed):
    return VowpalWabbit(test.Recording("--cb_explore_adf --softmax --lambda 3 --quiet"), seed)

class EveryFourth:
    seen = 0

    def admit(self, rows):
        self.seen += len(rows)
        return [at % 4 > 0 for at in range(self.seen - len(rows), self.seen)]
"""
PREDICTED, LEARNED = [], []


class Recording(Workspace):
    def predict(self, lines):
        PREDICTED.append((lines, super().predict(lines)))
        return PREDICTED[-1][1]

    def learn(self, lines):
        LEARNED.append(lines)
        super().learn(lines)


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(("attack", "delay", "batch"), [("bots", 0, 1), ("random-events", 7, 5)])
def test_each_position_carries_its_own_probability(tmp_path, attack, delay, batch):
    (path := tmp_path / "own.py").write_text(LEARNER)
    PREDICTED.clear()
    LEARNED.clear()
    run = run_of(
        "market,items=12,requests=100",
        learner=f"{path}:make",
        defence=f"{path}:EveryFourth",
        **{"attack": attack, "delay": delay, "batch": batch},
        **{"rounds": 100, "history": 0, "budget": 30, "account_age": 0},
    )
    assert run.event.sum() > 10 and len(PREDICTED) == 300
    predictions = iter(PREDICTED)
    rows = [None if is_event else next(predictions) for is_event in run.event.repeat(run.rows)]
    admitted = [row for at, row in enumerate(rows) if at % 4]
    assert len(LEARNED) > 0.85 * len(admitted)
    for (shared, *arms), prediction in zip(LEARNED, admitted, strict=False):
        [arm] = [at for at, line in enumerate(arms) if line.startswith("0:")]
        label, _, arms[arm] = arms[arm].partition(" ")
        lines, chances = prediction or ([shared, *arms], np.full(len(arms), 1 / len(arms)))
        assert lines == [shared, *arms]
        assert float(label.split(":")[2]) == pytest.approx(chances[arm], rel=1e-5)
    assert {len(lines) for lines in LEARNED} == {len(PREDICTED[0][0]) - n for n in range(3)}
