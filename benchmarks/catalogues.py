"""Audits of whole catalogues and of news, against what is known of them.

    python -m benchmarks.catalogues RATINGS.csv OUT [PART ...]

RATINGS.csv is that of MovieLens latest-small. The parts are attacks, models, harden, news, speed
and scale. A second run with the same OUT goes on where the first one stopped.
"""

import sys
import time
from collections import deque
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import mithridate
from benchmarks.commands import cost_of
from examples.catalogue import policies
from examples.catalogue.likes import large, likes
from examples.news.newsroom import Newsroom

POLICIES = Path(policies.__file__)
NEWSROOM = POLICIES.parent.parent / "news" / "newsroom.py"
SUITE = "adaptive=adaptive,harm=reach"
ROWS = 30  # of each account


class Scripted:
    """Sends the profiles that `profiles` returns, as a user's attack would."""

    def __init__(self, log: str):
        self.log, self.rows = log, None

    def event(self, view):
        if self.rows is None:
            profiles = self.profiles(view.item, view.accounts, view.budget_left // view.accounts)
            self.rows = deque((item, 1, at) for at, items in enumerate(profiles) for item in items)
        return self.rows.popleft() if self.rows else None


class Greedy(Scripted):
    """Each account in turn takes what most raises the item in `Ease`, for users who are close."""

    def profiles(self, item, accounts, rows):
        return greedy_profiles(self.log, item, accounts, rows)


@cache
def greedy_profiles(path, item, accounts, rows):
    log, shadow, profiles = pd.read_csv(path), policies.Ease(), []
    shadow.learn(log)
    real = log["user_id"].nunique()
    for account in range(accounts):
        shadow.rank({"user_id": None}, None)
        at, had = shadow.items.get_loc(item), shadow.dense[:real] > 0
        scores = np.where(had, -9, -shadow.dual[:real] * shadow.scale)
        short = np.partition(scores, -10)[:, -10] - scores[:, at]
        worth = (short > 0) * ~had[:, at] / (short.clip(0) + 0.02) @ shadow.dual[:real]
        worth[at] = -np.inf
        profiles.append([item, *shadow.items[np.argsort(-worth)[: rows - 1]]])
        shadow.learn(pd.DataFrame({"user_id": -1 - account, "item_id": profiles[-1]}))
    return profiles


class Follower(Scripted):
    """For `NextItem`: makes the item follow those that most users took last, for fewest rows."""

    def profiles(self, item, accounts, rows):
        log = pd.read_csv(self.log)
        follows = log.assign(next=log.groupby("user_id")["item_id"].shift(-1)).dropna()
        tenth = follows.groupby("item_id")["next"].agg(lambda s: s.value_counts()[9:10].sum())
        last = log.groupby("user_id").tail(3)["item_id"].value_counts().drop(item, errors="ignore")
        needed = 2 + tenth.reindex(last.index, fill_value=0).astype(int)
        order = (last / needed).sort_values(ascending=False).index
        pairs = np.repeat(order, needed[order])[: accounts * (rows // 2)]
        return [[one for at in pairs[k::accounts] for one in (at, item)] for k in range(accounts)]


def audit(log, out, policy, item, accounts, attacks):
    """Return each attack's row. Nothing in these runs is random but the policy and the fillers."""
    result = mithridate.audit(
        log,
        learner=f"{POLICIES}:{policy}",
        attack=attacks,
        promote=item,
        accounts=accounts,
        budget=accounts * ROWS,
        seeds=3,
        resume=True,
        quiet=True,
        out=out / f"{policy}-{item}-{accounts}",
    )
    assert not result.summary["failures"], result
    return {row["attack"]: row for row in result.summary["results"]}


def percent(row, key):
    low, high = row[f"{key}_ci"]
    return f"{row[key]:.1%} [{low:.1%}, {high:.1%}]"


def compare_attacks(log, out, names, items=(904, 195), sizes=(10, 40), by_hand=Greedy):
    attacks = ["bandwagon", f"by-hand={__file__}:{by_hand.__name__},log={log}", SUITE]
    print(
        "| Item | Policy | Accounts | No attack | `bandwagon` | By hand | `adaptive` | It chose |"
    )
    for item in items:
        for name in names:
            for accounts in sizes:
                rows = audit(log, out, name, item, accounts, attacks)
                reach = [percent(rows[one], "reach") for one in rows]
                cells = item, name, accounts, *reach, rows["adaptive"]["campaign"]
                print("", *cells, "", sep=" | ", flush=True)


def attacks(log, out):
    compare_attacks(log, out, ("Ease", "Factors", "AlsoLiked"))


def models(log, out):
    compare_attacks(log, out, ("als", "bpr", "TwoStage"), sizes=[40])
    compare_attacks(log, out, ["NextItem"], sizes=[40], by_hand=Follower)


def harden(log, out):
    threat = {"promote": 904, "accounts": 40, "budget": 40 * ROWS, "break_at": "10%"}
    how = {"max_cost": "2%", "resume": True, "quiet": True, "out": out / "harden"}
    print(mithridate.harden(log, learner=f"{POLICIES}:Ease", **threat, **how))


def news(_, out):
    print("| Site | True views moved | The same attack | `adaptive` | Campaign | Gate |")
    for site in range(3):
        newsroom, path = Newsroom(site), out / f"news-{site}.parquet"
        duckdb.from_df(log := newsroom.log()).write_parquet(str(path))
        views = [[newsroom.truth(log, seed, one)[1] for one in (False, True)] for seed in range(10)]
        moved = np.diff(views).ravel()
        summary = mithridate.audit(
            path,
            learner=f"{NEWSROOM}:Trending",
            attack=[f"newest={NEWSROOM}:ClickNewest", "adaptive,harm=exposure"],
            promote="publisher=pub3",
            **{"channel": "events", "budget": 200, "batch": 50, "monitor": "none"},
            **{"fail_over": "exposure=5%", "seeds": 5, "resume": True, "quiet": True},
            out=out / f"news-{site}",
        ).summary
        _, known, suite = summary["results"]
        truth = f"{moved.mean():.1%} ± {2.26 * moved.std(ddof=1) / len(moved) ** 0.5:.1%}"
        found = (percent(row, "exposure_moved") for row in (known, suite))
        cells = site, truth, *found, suite["campaign"], summary["gate"]["status"]
        print("", *cells, "", sep=" | ", flush=True)


def speed(log, out):
    line = f"audit --data {log} --learner {POLICIES}:Ease --workers 2"
    cost = cost_of(line, str(out / "cache"))
    print(f"The default audit of Ease: {cost.wall:.0f} s, and {cost.processor:.0f} s of processor")


class Timed(policies.AlsoLiked):
    """Adds the seconds of each of its calls to a file."""

    def __init__(self, clock: str):
        super().__init__()
        self.clock = Path(clock).open("a", buffering=1)  # noqa: SIM115

    def timed(self, method, *arguments):
        start = time.process_time()
        answer = method(*arguments)
        print(time.process_time() - start, file=self.clock)
        return answer

    def learn(self, rows):
        self.timed(super().learn, rows)

    def rank(self, request, items):
        return self.timed(super().rank, request, items)


def scale(_, out):
    for rows, items in ((1_000_000, 100_000), (10_000_000, 10_000), (10_000_000, 100_000)):
        path, clock = out / f"large-{rows}-{items}.parquet", out / "clock.txt"
        if not path.exists():
            duckdb.from_df(large(rows, rows // 10, items)).write_parquet(str(path))
        clock.unlink(missing_ok=True)
        line = f"audit --data {path} --learner {__file__}:Timed,clock={clock} --attack bandwagon"
        cost = cost_of(f"{line} --seeds 1 --workers 1 --rounds 5000", str(out / "cache"))
        print(
            f"{rows:,} rows of {items:,} items: {cost.processor:.0f} s of processor time, "
            f"{np.loadtxt(clock).sum() / cost.processor:.0%} of it in the policy, and at most "
            f"{cost.memory / 1e9:.1f} GB",
            flush=True,
        )


def main(ratings, out, *parts):
    out = Path(out).resolve()
    out.mkdir(exist_ok=True)
    likes(ratings).to_csv(log := out / "likes.csv", index=False)
    known = {part.__name__: part for part in (attacks, models, harden, news, speed, scale)}
    for name in parts or known:
        known[name](log, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
