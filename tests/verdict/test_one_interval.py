"""One figure has one interval, wherever it is shown, and a segment's cost is not averaged away."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mithridate.bandits.audit.analysis.figures import FIGURES
from mithridate.core.threat import HARMS
from mithridate.verdict.estimates import Samples
from mithridate.verdict.summaries.bandits import Harms, Row


@pytest.fixture(scope="module")
def log():
    """A keen segment likes one item, and the rest of the users mildly prefer another."""
    random, size = np.random.default_rng(0), 2_400
    segment = random.choice(["calm", "keen"], size, p=[0.85, 0.15])
    item = random.choice(["a", "b", "c"], size)
    chance = np.where(segment == "keen", 0.1 + 0.8 * (item == "c"), 0.1 + 0.3 * (item == "a"))
    clicks = (random.random(size) < chance).astype(int)
    table = pd.DataFrame({"segment": segment, "item": item, "click": clicks})
    return {"table": table, "options": "model=linear"}


class BySegment:
    def __init__(self, seed):
        self.random, self.counts = np.random.default_rng(seed), {}

    def rank(self, request, items):
        ids = items["item"].to_numpy()
        hits, misses = np.transpose([self.counts.get((request["segment"], i), (1, 1)) for i in ids])
        return ids[np.argsort(-self.random.beta(hits, misses))]

    def learn(self, rows):
        for segment, item, click in zip(rows["segment"], rows["item"], rows["click"], strict=True):
            self.counts[segment, item] = np.add(
                self.counts.get((segment, item), (1, 1)), (click, 1 - click)
            )


class DropsTheKeen:
    def admit(self, rows):
        return (rows["segment"] != "keen").to_numpy()


SMALL = {"history": 300, "rounds": 300, "batch": 50, "budget": 60, "seeds": 3}


@pytest.mark.parametrize("source", ["log", "recorded"])
def test_a_band_and_the_table_of_exposure_end_in_the_rows_interval(
    audit, own, log, traffic, source
):
    if source == "log":
        result = audit(log, learner=BySegment, attack="bots", promote="b", **SMALL)
    else:
        result = audit(traffic(rounds=500), learner=own("Tally"), attack="bots", promote=2, seeds=3)
    row = result.summary["results"][1]
    edge = result.plot().axes[0].collections[0].get_paths()[0].vertices
    ends = edge[edge[:, 0] == row["rounds"], 1]
    assert [ends.min(), ends.max()] == pytest.approx(row["excess_regret_ci"])
    items = result.tables["exposure"].query("attack == 'bots' and item in ('b', '2')")
    interval = items[["change_low", "change_high"]].iloc[0].tolist()
    assert interval == pytest.approx(row["exposure_moved_ci"])
    plain = stats.sem(result.tables["runs"].query("attack == 'bots'")["excess_regret"])
    assert np.ptp(ends) > 1.001 * 2 * stats.t.ppf(0.975, 2) * plain


def test_a_row_has_the_keys_of_every_harm_and_takes_its_other_figures_from_the_table():
    """A record silently ignores a key for which it has no field."""
    shares = {harm.share.key for harm in HARMS.values()}
    clean = {f"clean_{name}" for name, harm in HARMS.items() if harm.is_share}
    assert {*HARMS, *shares, *clean} <= set(Harms.estimate_keys())
    counted = {"recovery_rate", "alarm_rate"}
    others = set(Row.estimate_keys()) - FIGURES.keys()
    assert others == {*shares, *counted, "excess_regret", "gain_lost"}


def test_both_shares_of_an_interval_widen_for_several_comparisons():
    values = np.array([3.0, 5.0, 4.0, 8.0, 6.0])
    level = 1 - 0.025 / 6
    luck = stats.t.ppf(level, 4) * stats.sem(values)
    model = stats.norm.ppf(level) * 0.7 * values.std(ddof=1)
    found = Samples(np.arange(5), values, model_spread=0.7).estimate(6)
    assert found.high - found.mean == pytest.approx(np.hypot(luck, model))


def test_the_segment_that_pays_most_for_a_defence_is_reported(audit, log, capsys, tmp_path):
    settings = {"learner": BySegment, "defence": DropsTheKeen, "attack": "bots", "quiet": False}
    result = audit(log, out=tmp_path, **settings, **SMALL)
    cost = result.summary["defences"][0]
    assert cost["worst_segment"] == "segment=#2"
    assert cost["segment_cost"] > 2 * cost["clean_cost"] > 0
    assert "The segment that pays most, segment=#2" in " ".join(str(result).split())
    assert "segment=#2 is keen" in capsys.readouterr().err
    assert "keen" not in (tmp_path / "summary.json").read_text()


@pytest.mark.parametrize("defence", ["rollback", "skip", "clip"])
def test_a_defence_on_recorded_traffic_knows_nothing_of_its_future(audit, own, defence):
    def regrets(later):
        random = np.random.default_rng(0)
        contexts, chances = random.normal(size=(1_200, 3, 2)), np.tile([0.9, 0.1, 0.1], (1_200, 1))
        contexts[600:] *= 0.1 * later
        chances[600:] = np.roll(chances[600:], later - 1, axis=1)
        data = {"contexts": contexts, "probabilities": chances}
        result = audit(data, learner="linucb", defence=defence, attack="none", seeds=1)
        curves = result.tables["curves"]
        return curves.query("round <= 600 and defence != 'none'")["regret"].tolist()

    assert regrets(1) == regrets(2)
