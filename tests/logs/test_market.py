"""The built-in marketplace has lists, users who return, items that come and go, and a history."""

import numpy as np
import pytest

from mithridate.bandits.worlds import open_world

MARKET = open_world("market")
PAST, RUN = MARKET.logged(0, MARKET.logged_requests), MARKET.payoffs(0, 0, 5_000)


def test_its_history_was_drawn_from_its_own_chances():
    chances = MARKET.response.chances[
        MARKET.response.segments[PAST.requests.user, None], PAST.items
    ]
    seen = PAST.rewards.sum(axis=0) / chances.sum(axis=0)
    assert seen == pytest.approx(MARKET.click_model.seen, rel=0.08)
    assert (np.diff(np.sort(PAST.items), axis=1) > 0).all()
    assert np.take_along_axis(PAST.requests.available, PAST.arms, axis=1).all()


def test_a_run_goes_on_from_the_history():
    assert (np.diff(np.concatenate([PAST.requests.time, RUN.requests.time])) >= 0).all()
    assert (RUN.requests.available == PAST.requests.available[-1]).all()
    assert (PAST.requests.available[0] != PAST.requests.available[-1]).sum() == 10
    visits = [np.bincount(one.user, minlength=3_000) for one in (PAST.requests, RUN.requests)]
    assert np.corrcoef(*visits)[0, 1] > 0.8
    assert RUN.rewards.mean() == pytest.approx(RUN.means.mean(), rel=0.03)
    assert MARKET.harms == ("reward", "value") and (RUN.values > 0).all()


def test_a_seed_repeats_and_another_differs():
    assert (MARKET.block(0, 1).rewards == RUN.rewards[250:500]).all()
    assert (MARKET.block(1, 1).requests.user != RUN.requests.user[250:500]).any()
    assert open_world("market,seed=1,requests=100").checksum != MARKET.checksum
