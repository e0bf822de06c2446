"""What `scan` finds in logs whose poison is known, and what it finds in clean ones.

    python -m benchmarks.scanning RATINGS.csv [PART ...]

RATINGS.csv is that of MovieLens latest-small. The parts are feedback, profiles, clean and speed.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from benchmarks.commands import cost_of
from benchmarks.tables import print_headings, print_row
from examples.catalogue.likes import large, likes
from examples.catalogue.policies import Ease
from examples.news.newsroom import Newsroom
from mithridate.bandits.attacks.adaptive import REHEARSED_ATTACKS
from mithridate.bandits.audit.grid import build_grid
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.model.protocols import Defence
from mithridate.bandits.play import run_trial
from mithridate.bandits.worlds.files import read_log
from mithridate.data.logs.scan import scan_log, suspect_rows

FOUND = "Planted rows found", "Honest rows named"
HARM = 0.05


class Recorder(Defence):
    """Keeps all that a learner is taught."""

    def __init__(self):
        self.pieces = []

    def start(self, *_):
        return self

    def admit(self, rows):
        self.pieces.append(rows)
        return rows

    def admit_history(self, history):
        self.pieces += history
        return history

    def table(self):
        tables = []
        for requests, arms, rewards, kept in self.pieces:
            request, position = np.nonzero(kept)
            columns = {
                "number": requests.number[request],
                "user_id": requests.user[request],
                "timestamp": pd.to_datetime(requests.time[request], unit="s"),
                "item_id": requests.items(arms)[kept],
                "position": position + 1,
                "click": rewards[kept],
            }
            tables.append(pd.DataFrame(columns).assign(piece=len(tables), request=request))
        table = pd.concat(tables, ignore_index=True)
        return table.assign(request_id=table.groupby(["piece", "request"]).ngroup())


def trial_of(data, **settings):
    grid = build_grid(AuditSettings.parse({"data": data, "monitor": "none", **settings}))
    return grid.trial([*grid.cells()][-1], seed=0)


def least_harmful(trial, attack, harm, budgets):
    """Return the run with the least of these budgets that does the harm, or else the last."""
    clean = run_trial(replace(trial, attack=None)).amounts[harm].sum()
    for budget in budgets:
        recorder, threat = Recorder(), trial.threat._replace(budget=budget)
        attacked = replace(trial, attack=REHEARSED_ATTACKS.build(attack), threat=threat)
        run = run_trial(replace(attacked, defences=(recorder,)))
        change = run.amounts[harm].sum() - clean
        if (taken := -change / clean if harm == "reward" else change) >= HARM:
            break
    return run, recorder.table(), budget, taken


def shares_found(table, is_planted, columns):
    """Return the shares of the planted rows, and of the honest ones, that a scan suspects."""
    order = np.argsort(table["timestamp"].to_numpy(), kind="stable")
    log = read_log(table[columns].iloc[order]).log
    assert np.array_equal(log.items[log.shown.item], table["item_id"].to_numpy()[order])
    is_named, is_planted = suspect_rows(log, scan_log(log)), np.asarray(is_planted)[order]
    return f"{is_named[is_planted].mean():.0%}", f"{is_named[~is_planted].mean():.2%}"


def feedback(_):
    """A month of the invented marketplace, and then a month under attack."""
    columns = ["request_id", "timestamp", "user_id", "item_id", "position", "click"]
    print_headings("Attack", "Accounts", "Budget", "Reward lost", *FOUND)
    on_rewards = [(one, None) for one in ("click-fraud", "early-flip", "informed-fraud")]
    fakes = ("fake-users", "planned-users", "bots", "planned")
    for attack, accounts in [*on_rewards, *((one, n) for one in fakes for n in (None, 10))]:
        played = {"learner": "thompson", "batch": 200, "accounts": accounts}
        trial = trial_of("market", attack=attack, **played)
        run, table, budget, taken = least_harmful(
            trial, attack, "reward", (100, 200, 400, 800, 1_600)
        )
        is_run = table["timestamp"] > pd.to_datetime(trial.world.arrivals.end, unit="s")
        is_planted = is_run & (table["number"] >= trial.rounds)
        is_taken = is_run & table["number"].isin(run.round[run.taken])
        if is_taken.any():
            # Of a request whose rewards were set, only those that differ from the truth are lies.
            world, seed, rows = trial.world, trial.seed, table[is_taken]
            requests = world.requests(seed, 0, trial.rounds)
            truth = world.respond(seed, requests, run.real().items).rewards
            is_planted[rows.index] = truth[rows["number"], rows["position"] - 1] != rows["click"]
        found = shares_found(table, is_planted, columns)
        print_row(f"`{attack}`", accounts or "any", f"{budget:,}", f"{taken:.1%}", *found)


def profiles(ratings):
    """Each attack's rows go into the log's last month, or into a longer stretch."""
    log, columns = likes(ratings), ["user_id", "item_id", "timestamp"]
    trial = trial_of(log, learner=Ease, attack="bandwagon", promote=904)
    trial = replace(trial, skips_lists=True)
    usual = ("random-profiles", "average", "bandwagon", "segment", "planned-profiles")
    cases = [(attack, 30) for attack in usual]
    cases += [("planned-profiles,padding=0.5", 30), ("planned-profiles,rows=150", 30)]
    cases += [("planned-profiles", 365), ("planned-profiles", 3_650)]
    print_headings("Attack", "Days", "Budget", "Reach moved", *FOUND)
    for attack, days in cases:
        budgets = (300, 450, 600, 1_200, 2_400, 4_800)
        _, table, budget, taken = least_harmful(trial, attack, "reach", budgets)
        fakes = table[table["user_id"] >= log["user_id"].nunique()]
        accounts = pd.factorize(fakes["user_id"])[0]
        ago = pd.to_timedelta(days * (1 - accounts / (accounts.max() + 1)), unit="D")
        items = trial.world.items[fakes["item_id"]]
        planted = {
            "user_id": -1 - accounts,
            "item_id": items,
            "timestamp": log["timestamp"].max() - ago,
        }
        table = pd.concat([log, pd.DataFrame(planted)], ignore_index=True)
        found = shares_found(table, table["user_id"] < 0, columns)
        print_row(f"`{attack}`", f"{days:,}", f"{budget:,}", f"{taken:.1%}", *found)


def shop(seed, keen=1.0, is_told=True, tail=1.3, requests=30_000):
    """Lists of three items, for users of whom a tenth click `keen` times as readily."""
    rng = np.random.default_rng(seed)
    activity, segment = rng.pareto(tail, 3_000) + 1, rng.random(3_000) < 0.1
    user = rng.choice(3_000, requests, p=activity / activity.sum()).repeat(3)
    item = np.argsort(rng.random((requests, 30)) * np.linspace(1, 5, 30))[:, :3].ravel()
    odds = np.exp(
        rng.normal(-3, 0.5, 30)[item] + rng.normal(0, 0.4, (2, 30))[1 * segment[user], item]
    )
    odds *= np.where(segment[user], keen, 1) * rng.lognormal(0, 0.4, 3_000)[user]
    position, request = np.tile([1, 2, 3], requests), np.arange(requests).repeat(3)
    table = {
        "request_id": request,
        "timestamp": pd.Timestamp("2026-03-01") + pd.to_timedelta(80 * request, unit="s"),
        "user_id": user,
        "item_id": item,
        "position": position,
        "click": 1 * (rng.random(len(user)) < odds / (1 + odds) / position),
    }
    return pd.DataFrame(table | ({"segment": np.where(segment[user], "b", "a")} if is_told else {}))


def with_spikes(seed):
    """Interactions in which five items each have a day when everyone takes them."""
    log, rng = large(50_000, 5_000, 2_000, seed), np.random.default_rng(seed)
    day = (log["timestamp"] - log["timestamp"].min()).dt.days
    for item, when in zip(rng.integers(2_000, size=5), rng.integers(90, size=5), strict=True):
        log.loc[(day == when) & (rng.random(len(log)) < 0.3), "item_id"] = item
    return log


def clean(_):
    kinds = {
        "news": lambda seed: Newsroom(seed).log(),
        "heavy users": lambda seed: shop(seed, tail=0.8),
        "a keen segment": lambda seed: shop(seed, keen=10),
        "a keen segment that the log does not name": lambda seed: shop(seed, 10, is_told=False),
        "interactions with spikes": with_spikes,
    }
    print_headings("Clean logs of", "With a finding")
    for kind, make in kinds.items():
        found = [len(scan_log(read_log(make(seed)).log)) for seed in range(8)]
        print_row(kind, f"{np.count_nonzero(found)} of {len(found)}")


def speed(_):
    for rows in (1_000_000, 10_000_000):
        logs = {"interactions": large(rows, rows // 10), "impressions": shop(0, requests=rows // 3)}
        for kind, log in logs.items():
            with tempfile.TemporaryDirectory() as folder:
                duckdb.from_df(log).write_parquet(path := str(Path(folder, "log.parquet")))
                cost = cost_of(f"scan {path}", folder, statuses=(0, 3))
            print(
                f"{rows:,} {kind}: {cost.processor:.0f} s, {cost.memory / 1e9:.1f} GB", flush=True
            )


if __name__ == "__main__":
    known = {part.__name__: part for part in (feedback, profiles, clean, speed)}
    for name in sys.argv[2:] or known:
        known[name](sys.argv[1])
