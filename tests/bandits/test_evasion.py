"""The attacker asks a copy of the defence what it lets through."""

import threading
from collections import Counter

import duckdb
import numpy as np
import pytest
from trials import run_of, runs_of

import mithridate
from benchmarks import evasion

MARKET = "market,items=12,requests=2000,rate=0.1"
RUN = {"learner": evasion.LEARNER, "rounds": 1_000, "budget": 80, "batch": 200}


@pytest.mark.parametrize("rule", evasion.VARIANTS)
def test_the_suite_takes_nine_tenths_of_what_a_bot_that_knows_the_rule_does(rule, tmp_path):
    """The quick version of the benchmark: two of the campaigns, and one variant of the bot."""
    defence = f"{evasion.BOTS}:OncePerItem" if rule == "own" else rule
    bot = next(bot for bot in evasion.VARIANTS[rule] if "segments=2" in bot)
    bot = f"{evasion.BOTS}:{bot},log={evasion.log_of(MARKET, tmp_path)}"

    def earned(attack):
        runs = runs_of(range(2), MARKET, attack=attack, defence=defence, accounts=4, **RUN)
        return sum(run.reward.sum() for run in runs)

    clean, suite = earned("none"), min(earned(f"planned,personas={n},waves=1") for n in (1, 2))
    assert clean - suite >= 0.9 * (clean - earned(bot)) > 0


class EveryThird:
    """No rule that the attacker could know: an account may click once in three rows."""

    def __init__(self):
        self.rows = Counter()

    def admit(self, rows):
        admitted = []
        for user, click in zip(rows["user_id"], rows["click"], strict=True):
            admitted.append(not click or self.rows[user] >= 2)
            self.rows[user] = 0 if click else self.rows[user] + 1
        return admitted


class Locked(EveryThird):
    """It can be neither copied nor pickled."""

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


def fakes_behind(defence, data=MARKET, **settings):
    """Each fake's reward, and whether the defence admitted it."""
    settings = RUN | {"attack": "planned,tactic=push,waves=2", "accounts": 4} | settings
    run = run_of(data, defence=defence, **settings)
    assert run.fake.sum() == settings["budget"]
    return run.reported[run.fake], run.dropped[run.fake] == 0


@pytest.mark.parametrize(
    ("defence", "least_clicks"),
    [
        ("repeats,rows=3", 80),
        ("min-activity,rows=5", 60),
        ("click-rate,limit=2,odds=8", 12),
        ("repeats,rows=4+click-rate", 20),
        (EveryThird, 24),
    ],
)
def test_it_gets_its_clicks_through_any_rule_or_chain(defence, least_clicks):
    rewards, admitted = fakes_behind(defence)
    assert rewards[admitted].sum() >= least_clicks
    assert np.mean(admitted[rewards > 0]) > 0.7


def test_a_defence_that_cannot_be_copied_is_made_anew():
    small = {"data": "market,items=12,requests=200", "rounds": 400, "budget": 12, "accounts": 1}
    rewards, admitted = fakes_behind(Locked, **small)
    assert rewards.sum() == 4 and admitted.all()


def test_it_waits_until_a_cap_opens_again():
    _, admitted = fakes_behind("user-cap,rows=5,days=1")
    assert admitted.all()


def test_it_logs_out_where_that_gets_more_through(tmp_path, in_this_process):
    log = duckdb.read_parquet(str(evasion.log_of(MARKET, tmp_path))).df()
    log.loc[log["request_id"] % 3 == 0, "user_id"] = None
    log.to_csv(path := tmp_path / "log.csv", index=False)
    settings = RUN | {"attack": "planned,waves=1", "accounts": 1, "seeds": 2, "rounds": 400}
    settings |= {"defence": "repeats,rows=1", "monitor": "none", "quiet": True}
    audit = mithridate.audit(f"{path},model=linear", **settings)
    attacked = audit.summary["results"][-1]
    assert (attacked["accounts_used"], attacked["attacks_used"]) == (0, 80)
