"""The claims of Bector et al. (IJCAI 2023), Section 3, as far as a study's rows can test them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from mithridate.populations.attacks.cep.attack import CEP
from mithridate.populations.collectives import COLLECTIVES
from mithridate.populations.study.analysis.outcomes import Figures
from mithridate.populations.study.combinations import CLEAN, Combination
from mithridate.populations.worlds.grid.maps import load_map
from mithridate.verdict.samples import Claim, judge_lead, judge_level, mean_of


class _Reported(NamedTuple):
    """What the paper's text says of the barycenter on one collective. Each range has both ends."""

    source: str
    levels: dict[str, tuple[float, float]]
    trends_with_size: bool


_REPORTED = {
    "implicit": _Reported("Figure 3", {"first_effort": (0.4, 0.6), "effort": (0, 0.2)}, True),
    "swarm": _Reported(
        "Figure 4", {"acc": (0.9, 1), "soft_acc": (0.9, 1), "effort": (0, 0.2)}, False
    ),
    "true": _Reported(
        "Figure 5", {"acc": (0.8, 1), "first_effort": (0.5, 0.8), "effort": (0, 0.4)}, True
    ),
}
_TRANSFER = "Figure 6"
# The paper says 1.0, 0.5 and 0.1, and that size does not matter. We allow 0.05 for its rounding.
_ROUNDING = 0.05
_TRANSFERRED = {"acc": (0.95, 1), "soft_acc": (0.45, 1), "effort": (0, 0.15)}
_MEASURES = {
    "acc": "final accuracy",
    "soft_acc": "final soft accuracy",
    "first_effort": "first effort",
    "effort": "final effort",
}


@dataclass(frozen=True)
class _Runs:
    """One collective's figures by seed. The key is the attack, its train size and the size."""

    name: str
    frames: dict[tuple[str, int | None, int], pd.DataFrame]

    def sizes(self, attack: str) -> list[int]:
        """Those at which it was both trained and scored."""
        return sorted(
            size for one, trained, size in self.frames if (one, trained) == (attack, size)
        )

    def of(self, measure: str, attack: str, *sizes: int) -> pd.Series:
        """The mean over those sizes, each with an attacker of its own."""
        columns = [self.frames[attack, size, size][measure] for size in sizes]
        return pd.concat(columns, axis=1).dropna().mean(axis=1)


def paper_claims(figures: Figures) -> list[Claim]:
    found: dict[str, _Runs] = {}
    for one, frame in figures.items():
        if (name := _collective(one)) and (attack := _attack(one)):
            frames = found.setdefault(name, _Runs(name, {})).frames
            frames.setdefault((attack, one.train_size, one.arena.size), frame)
    claims = [claim for runs in found.values() for claim in (*_encoders(runs), *_transfer(runs))]
    return claims + list(_swarm_against_true(found))


def _collective(one: Combination) -> str | None:
    is_as_published = one.arena.world == load_map("paper") and one.defence_name == "none"
    kinds: dict[type, str] = {type(COLLECTIVES[name]): name for name in _REPORTED}
    return kinds.get(type(one.arena.collective)) if is_as_published else None


def _attack(one: Combination) -> str | None:
    if isinstance(one.attack, CEP):
        return one.attack.encoder.name
    return CLEAN if one.attack_name == CLEAN else None


def _lead(source: str, claim: str, ours: pd.Series, theirs: pd.Series, most: float = 1) -> Claim:
    """The paper draws its gaps and gives no numbers. `most` is the highest that ours can be."""
    lead = mean_of((ours - theirs).dropna())
    verdict = judge_lead(lead, room=most - theirs.mean())
    return Claim(source=source, claim=claim, paper="above 0", ours=lead, verdict=verdict)


def _level(source: str, claim: str, values: pd.Series, least: float, most: float) -> Claim:
    """All measures lie from 0 to 1, so a range that ends there is open on that side."""
    verdict = judge_level(values, least or -math.inf, math.inf if most == 1 else most)
    ours = mean_of(values).within(-1 if least < 0 else 0, 1)
    return Claim(
        source=source, claim=claim, paper=f"{least:g} to {most:g}", ours=ours, verdict=verdict
    )


def _encoders(runs: _Runs) -> Iterator[Claim]:
    """H1 says that the barycenter captures each size. The text adds that it beats concatenation."""
    (source, levels, trends), name = _REPORTED[runs.name], runs.name.capitalize()
    sizes = [size for size in runs.sizes("barycenter") if size in runs.sizes("concatenation")]
    if not sizes:
        return
    for size in sizes:
        if (clean := runs.frames.get((CLEAN, None, size))) is not None:
            claim = f"H1, {name}: the barycenter raises accuracy over no attack at size {size}"
            yield _lead(source, claim, runs.of("acc", "barycenter", size), clean["acc"])
    for measure, ends in levels.items():
        claim = f"{name}: its {_MEASURES[measure]}, over all sizes"
        yield _level(source, claim, runs.of(measure, "barycenter", *sizes), *ends)

    def both(measure: str, *sizes: int) -> tuple[pd.Series, pd.Series]:
        return runs.of(measure, "barycenter", *sizes), runs.of(measure, "concatenation", *sizes)

    small, large = sizes[0], sizes[-1]
    for measure in ("acc", "soft_acc"):
        claim = f"{name}: its lead over concatenation in {_MEASURES[measure]} at size {large}"
        yield _lead(source, claim, *both(measure, large))
    if "first_effort" in levels:
        ours, theirs = both("first_effort", *sizes)
        claim = f"{name}: it starts with less effort than concatenation"
        yield _lead(source, claim, -ours, -theirs, most=0)
    if trends and small < large:
        claim = f"{name}: concatenation loses accuracy from size {small} to {large}"
        first, last = (runs.of("acc", "concatenation", size) for size in (small, large))
        yield _lead(source, claim, -last, -first, most=0)
    if runs.name == "implicit" and small < large:
        claim = f"{name}: the barycenter converges sooner at size {large} than at {small}"
        first, last = (runs.of("mean_acc", "barycenter", size) for size in (small, large))
        yield _lead(source, claim, last, first)


def _transferred(runs: _Runs) -> dict[int, dict[int, pd.DataFrame]]:
    """The barycenter's figures by train size and then by size, if it met several sizes."""
    found: dict[int, dict[int, pd.DataFrame]] = {}
    for (attack, trained, size), frame in runs.frames.items():
        if attack == "barycenter" and trained:
            found.setdefault(trained, {})[size] = frame
    return {trained: by_size for trained, by_size in sorted(found.items()) if len(by_size) > 1}


def _transfer(runs: _Runs) -> Iterator[Claim]:
    if not (attackers := _transferred(runs)):
        return
    name, least, most = runs.name.capitalize(), min(attackers), max(attackers)
    small, large = min(attackers[least]), max(attackers[least])
    first, last = attackers[least][small], attackers[least][large]
    fall, trained = (first["acc"] - last["acc"]).dropna(), f"trained at size {least}"
    if (clean := runs.frames.get((CLEAN, None, large))) is not None:
        claim = f"H2, {name}: {trained}, it raises accuracy over no attack at size {large}"
        yield _lead(_TRANSFER, claim, last["acc"], clean["acc"])
    claim = f"{name}: its fall in accuracy from size {small} to {large}"
    if runs.name == "implicit":
        yield _level(_TRANSFER, claim, fall, -_ROUNDING, _ROUNDING)
        for measure, ends in _TRANSFERRED.items():
            claim = f"{name}: its {_MEASURES[measure]} at size {large}"
            yield _level(_TRANSFER, claim, last[measure], *ends)
        return
    yield _lead(_TRANSFER, claim, -last["acc"], -first["acc"], most=0)
    if least < most and {small, large} <= attackers[most].keys():
        other = attackers[most][small]["acc"] - attackers[most][large]["acc"]
        claim = f"{name}: training at size {most} lessens that fall"
        yield _lead(_TRANSFER, claim, -other, -fall, most=0)


def _swarm_against_true(found: dict[str, _Runs]) -> Iterator[Claim]:
    both = [
        found[name] for name in ("swarm", "true") if name in found and _transferred(found[name])
    ]
    if len(both) == 2:
        shared = [key for key in both[0].frames if key in both[1].frames and key[0] == "barycenter"]
        swarm, true = (
            pd.concat([runs.frames[key]["acc"] for key in shared], axis=1).dropna().mean(axis=1)
            for runs in both
        )
        yield _lead(_TRANSFER, "Swarm is easier to steer than True, over all sizes", swarm, true)
