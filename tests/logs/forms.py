"""One invented log, and the forms that it can be written in."""

import json

import numpy as np
import pandas as pd

_RANDOM = np.random.default_rng(0)
USERS, ARMS = _RANDOM.normal(size=(600, 2)).round(3), _RANDOM.integers(3, size=600)
CHANCES = np.where(np.arange(3) == (USERS[:, :1] > 0), 0.8, 0.1)
EVERY_CLICK = (_RANDOM.random((600, 3)) < CHANCES).astype(int)
CLICKS = EVERY_CLICK[np.arange(600), ARMS]
ROWS = list(zip(USERS.tolist(), ARMS.tolist(), CLICKS.tolist(), strict=True))


def arrays(**changes):
    log = {"shared": USERS, "actions": ARMS, "rewards": CLICKS, "propensities": np.full(600, 0.25)}
    return log | changes


def by_decision(**changes):
    columns = {"f0": USERS[:, 0], "f1": USERS[:, 1], "action": ARMS, "click": CLICKS}
    return pd.DataFrame(columns | {"propensity": 0.25} | changes)


def by_candidate(**changes):
    """The rows of one request are far apart."""
    requests, items = np.tile(np.arange(600), 3), np.repeat(np.arange(3), 600)
    chosen = ARMS[requests] == items
    columns = {
        "request_id": [f"r{request}" for request in requests],
        "item_id": items,
        "f0": USERS[requests, 0],
        "f1": USERS[requests, 1],
        "chosen": chosen,
        "click": np.where(chosen, CLICKS[requests], np.nan),
        "propensity": np.where(chosen, 0.25, np.nan),
    }
    return pd.DataFrame(columns | changes)


def event(user, arm, click, **more):
    label = {"_label_cost": -click, "_label_probability": 0.25, "_labelIndex": arm}
    arms = [{"A": {"id": f"k{k}"}} for k in range(3)]
    context = {"U": {"f0": user[0], "f1": user[1], "_note": 7}, "_multi": arms}
    order = [arm + 1, *(k + 1 for k in range(3) if k != arm)]
    return json.dumps({**label, "a": order, "c": context, "p": [0.25, 0.25, 0.5], **more})


def several_lines(user, arm, click):
    arms = [(f"0:{-click}:0.25 " if k == arm else "") + f"|A id=k{k}" for k in range(3)]
    return "\n".join([f"shared |U f0:{user[0]} f1:{user[1]}", *arms, ""])


def one_line(user, arm, click):
    return f"{arm + 1}:{-click}:0.25 | f0:{user[0]} f1:{user[1]}"


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(path)


def ranked_lists(requests=300, seed=0):
    """Lists of 3 among 8 items, by 40 users in two segments, one every 97 seconds."""
    random = np.random.default_rng(seed)
    users = random.integers(40, size=requests).repeat(3)
    items = random.random((requests, 8)).argsort(axis=1)[:, :3].ravel()
    chances = np.where(items % 2 == users % 2, 0.6, 0.15) / np.tile([1, 2, 3], requests)
    return pd.DataFrame(
        {
            "request_id": np.arange(requests).repeat(3),
            "timestamp": pd.date_range("2026-03-01", periods=requests, freq="97s").repeat(3),
            "user_id": [f"u{user}" for user in users],
            "segment": np.where(users % 2, "home", "work"),
            "item_id": [f"sku{item}" for item in items],
            "position": np.tile([1, 2, 3], requests),
            "click": (random.random(3 * requests) < chances).astype(int),
        }
    )


def as_events(log, lag="5s"):
    """A row for each impression, and a later one for each click."""
    clicks = log[log["click"] == 1].assign(event="click")
    clicks["timestamp"] += pd.Timedelta(lag)
    rows = pd.concat([log.assign(event="impression"), clicks], ignore_index=True)
    return rows.drop(columns="click").sort_values("timestamp", kind="stable", ignore_index=True)


def stray_clicks(count):
    """Clicks by visitors who were shown nothing."""
    times = pd.date_range("2026-03-01 00:00:30", periods=count, freq="61s")
    visitors = [f"v{number}" for number in range(count)]
    columns = {"timestamp": times, "user_id": visitors, "item_id": "sku1", "event": "click"}
    return pd.DataFrame(columns | {"segment": "home"})


def shown_features(log):
    """All the features of each row that a log showed."""
    shown = log.shown
    rows = shown.request, shown.request * log.n_arms + shown.arm, shown.item
    return np.hstack([frame.encode(at) for frame, at in zip(log.frames, rows, strict=True)])
