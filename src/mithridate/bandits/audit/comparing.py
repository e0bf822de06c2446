"""`mithridate compare`: is the learner of a new audit worse than that of an old one?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mithridate.bandits.audit.analysis.estimates import Estimate, by_stretch
from mithridate.bandits.audit.analysis.runs import Cell
from mithridate.core.errors import InputError, nearest_hint
from mithridate.experiments.folder import strict
from mithridate.experiments.settings import AUTO_SEEDS
from mithridate.result import Folder, Result, load

# What must agree, each with the value that results of an earlier release imply.
_SETTINGS: dict[str, Any] = {
    "history": 0,
    "delay": 0,
    "batch": 1,
    "window": [0, None],
    "ranges": [],
    "epsilon_in_deviations": False,
    "epsilon_by_column": {},
}
_DATA_FACTS: dict[str, Any] = {"protected": [], "owned": [], "goal": "loss", "item": None}

Row = Mapping[str, Any]


def compare(
    old: Folder | Result,
    new: Folder | Result,
    *,
    old_learner: str | None = None,
    new_learner: str | None = None,
) -> dict[str, Any]:
    """Compare two audits seed by seed: on clean traffic, and under each learner's worst attack.

    Args:
        old: A result, or its folder.
        new: The result to judge.
        old_learner: Which of the old audit's learners, as its report names it. It is needed only
            if there are several, and they cannot be matched by name.
        new_learner: The same for the new audit.

    Returns:
        `worse`, which says whether the new learner clearly earns less anywhere, and `comparisons`.

    Example:
        assert not mithridate.compare("results/main", "results/branch")["worse"]
    """
    before, after = _Audit("old", old), _Audit("new", new)
    if differences := list(_differences(before, after)):
        raise InputError(f"these audits are not comparable: {differences[0]}")
    pairs = _pairs(before.candidates(old_learner), after.candidates(new_learner))
    matches = [match for names in pairs for match in _matches(before, after, *names)]
    rows = [_compared(before, after, *match, len(matches)) for match in matches]
    summary: dict[str, Any] = strict(
        {"worse": any(row["outcome"] == "worse" for row in rows), "comparisons": rows}
    )
    return summary


def _name(case: Row) -> str:
    return str(case["learner"]) + ("" if case["defence"] == "none" else f" + {case['defence']}")


class _Audit:
    def __init__(self, age: str, source: Folder | Result) -> None:
        result = source if isinstance(source, Result) else load(source)
        self.age, self.summary, self._tables = age, result.summary, result.tables
        if self.summary["domain"] != "bandits":
            raise InputError(f"the {age} result is of {self.summary['domain']}, and not an audit")
        if self.summary["failures"] or not self.summary["verdicts"]:
            raise InputError(f"the {age} audit lacks runs: jobs failed, or no attack was named")
        self.settings: Row = self.summary["settings"]
        # A renamed file is the same data.
        self.data = {facts["checksum"]: facts for facts in self.summary["data"].values()}
        self.scenes = {
            (self.summary["data"][v["data"]]["checksum"], v["rounds"], v["epsilon"], v["budget"]): v
            for v in self.summary["verdicts"]
        }

    def candidates(self, wanted: str | None) -> list[str]:
        cases = self.summary["verdicts"][0]["ranking"]
        shipped = self.settings.get("shipped") or [case["defence"] for case in cases]
        if wanted is None:
            return [_name(case) for case in cases if case["defence"] in shipped]
        if wanted not in (names := [_name(case) for case in cases]):
            raise InputError(
                f"the {self.age} audit has no {wanted!r}; {nearest_hint(wanted, names)}"
            )
        return [wanted]

    def worst(self, scene: tuple[Any, ...], name: str) -> Cell:
        verdict = self.scenes[scene]
        case = next(case for case in verdict["ranking"] if _name(case) == name)
        names = {**verdict, **case, "attack": case["worst_attack"]}
        return Cell(*(names[key] for key in Cell._fields))

    def reward(self, cell: Cell) -> Estimate:
        facts = self.summary["data"][cell.data]
        seeds = self._rows("runs", cell).set_index("seed")["reward"]
        if not facts.get("fixed_rewards", facts["replayed"]):
            return Estimate(seeds)
        # Two runs on one file differ in reward by just what they differ in regret.
        regrets = self._rows("curves", cell).sort_values("round").groupby("seed")["regret"]
        return Estimate(seeds, regrets.apply(lambda sums: -by_stretch(np.diff(sums, prepend=0))))

    def _rows(self, name: str, cell: Cell) -> pd.DataFrame:
        table = self._tables[name]
        return table[(table[list(Cell._fields)] == list(cell)).all(axis=1)]


def _differences(old: _Audit, new: _Audit) -> Iterator[str]:
    if old.data.keys() != new.data.keys():
        names = " against ".join(" and ".join(audit.summary["data"]) for audit in (old, new))
        yield f"they ran on other data, or on data read in another way ({names})"
    if old.scenes.keys() != new.scenes.keys():
        scenes = (sorted(key[1:] for key in audit.scenes) for audit in (old, new))
        yield "their rounds, epsilon and budget differ: {} against {}".format(*scenes)
    records = [(old.settings, new.settings, _SETTINGS)]
    records += [(old.data[key], new.data[key], _DATA_FACTS) for key in old.data]
    for ours, theirs, defaults in records:
        for key, default in defaults.items():
            if (a := ours.get(key, default)) != (b := theirs.get(key, default)):
                yield f"they differ in {key}: {a} against {b}"
    for key in old.data:
        ranges = [audit.data[key].get("reward_range") for audit in (old, new)]
        if None not in ranges and ranges[0] != ranges[1]:
            yield "they differ in reward_range: {} against {}".format(*ranges)
    if (a := old.settings["attacks"]) != (b := new.settings["attacks"]):
        odd = next(name for name in (*a, *b) if a.get(name) != b.get(name))
        yield f"the attack {odd!r} is missing from one of them, or differs between them"
    if len({str(audit.settings.get("channels")) for audit in (old, new)} - {"None"}) > 1:
        yield "they allow the attacker other channels"


def _pairs(old: list[str], new: list[str]) -> list[tuple[str, str]]:
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    if sorted(old) == sorted(new):
        return [(name, name) for name in old]
    raise InputError(
        f"the old audit has {', '.join(old)} and the new one {', '.join(new)}; "
        "name the two to compare with --old-learner and --new-learner"
    )


def _matches(old: _Audit, new: _Audit, ours: str, theirs: str) -> list[tuple[Cell, Cell]]:
    attacked = [(old.worst(scene, ours), new.worst(scene, theirs)) for scene in old.scenes]
    return [*dict.fromkeys((a.clean, b.clean) for a, b in attacked), *attacked]


def _compared(
    old: _Audit, new: _Audit, ours: Cell, theirs: Cell, comparisons: int
) -> dict[str, Any]:
    before, after = old.reward(ours), new.reward(theirs)
    change = after.less(before)
    if len(change.seeds) < 2:
        raise InputError(
            "these audits share fewer than two seeds, so no difference has an interval"
        )
    looks = len(AUTO_SEEDS) if any(a.settings.get("auto_seeds") for a in (old, new)) else 1
    figures = change.named("change", comparisons * looks)
    low, high = figures["change_ci"]
    return {
        **{key: getattr(theirs, key) for key in ("data", "rounds", "epsilon", "budget")},
        "old": _name(ours._asdict()),
        "new": _name(theirs._asdict()),
        "old_attack": ours.attack,
        "new_attack": theirs.attack,
        "seeds": len(change.seeds),
        "old_reward": before.seeds[change.seeds.index].mean(),
        "new_reward": after.seeds[change.seeds.index].mean(),
        **figures,
        "outcome": "worse" if high < 0 else "better" if low > 0 else "no clear change",
    }
