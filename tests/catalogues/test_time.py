"""Runs that go through a log's own time: news, and deliveries by the clock."""

import numpy as np
import pytest
from trials import run_of

import mithridate
from examples.catalogue.likes import large
from examples.catalogue.policies import AlsoLiked
from examples.news.newsroom import ClickNewest, Newsroom, Trending


class Nightly(AlsoLiked):
    days = []

    def learn(self, rows):
        self.days.append(set(rows["timestamp"].dt.date))
        super().learn(rows)


class Watched(Trending):
    youngest = []

    def rank(self, request, items):
        self.youngest.append(items["hours_old"].min())
        return super().rank(request, items)


def test_a_batch_of_one_day_delivers_each_days_rows_once_it_is_over():
    log, days = large(3_000, 100, 400), Nightly.days
    run_of(log, learner=Nightly, batch="1d", rounds=300)
    replayed = log["timestamp"][-300:].dt.date.unique()
    assert days[-len(replayed) :] == [{day} for day in replayed]


@pytest.mark.usefixtures("in_this_process", "no_report")
def test_an_audit_of_news_meets_new_articles_and_finds_the_true_harm():
    site = Newsroom(articles_a_day=60, days=5)
    log, offered = site.log(), Watched.youngest
    settings = {"batch": 50, "channel": "events", "promote": "publisher=pub3", "budget": 100}
    result = mithridate.audit(
        log, learner=Trending, attack=ClickNewest, monitor="none", seeds=3, quiet=True, **settings
    )
    truth = np.diff([[site.truth(log, seed, one)[1] for one in (False, True)] for seed in range(3)])
    assert result.summary["results"][1]["exposure_moved"] == pytest.approx(truth.mean(), rel=0.3)

    run = run_of(log, learner=Watched, batch=50)
    last_fifth = log[log["request_id"] >= 4_000].groupby("request_id")["hours_old"].min()
    assert len(run.arm) == 1_000
    np.testing.assert_allclose(offered, last_fifth, rtol=1e-5)
