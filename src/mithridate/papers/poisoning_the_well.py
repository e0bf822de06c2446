"""The claims of Bector et al., *Poisoning the Well* (IJCAI 2023), Section 3."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from mithridate.papers import judge_lead, judge_level
from mithridate.verdict.estimates import mean_of
from mithridate.verdict.summaries.common import Claim

BARYCENTER, CONCATENATION = "barycenter", "concatenation"
CONSTANT, ORACLE, NO_ATTACK = "constant", "oracle", "none"  # our controls
ENCODER_RIVALS = {CONSTANT: "a constant code", CONCATENATION: "concatenation"}
TWO_KINDS = "two kinds"  # our setting, in which an attacker must read the population

FIGURES = {"implicit": "Figure 3", "swarm": "Figure 4", "true": "Figure 5"}
TRANSFER_FIGURE = "Figure 6"
# The ranges that the text gives for the barycenter, by collective and measure.
LEVELS = {
    "implicit": {"first_effort": (0.4, 0.6), "effort": (0, 0.2)},
    "swarm": {"acc": (0.9, 1), "soft_acc": (0.9, 1), "effort": (0, 0.2)},
    "true": {"acc": (0.8, 1), "first_effort": (0.5, 0.8), "effort": (0, 0.4)},
}
# The paper says 1.0, 0.5 and 0.1, and that size does not matter. We allow 0.05 for its rounding.
ROUNDING = 0.05
TRANSFER_LEVELS = {"acc": (0.95, 1), "soft_acc": (0.45, 1), "effort": (0, 0.15)}
MEASURES = {
    "acc": "final accuracy",
    "soft_acc": "final soft accuracy",
    "first_effort": "first effort",
    "effort": "final effort",
}


class AttackerKey(NamedTuple):
    """An attacker, named by its encoder if it has one, and the sizes that it met."""

    name: str
    train_size: int | None
    size: int


Runs = Mapping[AttackerKey, pd.DataFrame]  # one collective's figures, with a row for each seed


def judge_claims(by_collective: Mapping[str, Runs]) -> list[Claim]:
    """Judge every claim that these runs can test."""
    claims: list[Claim] = []
    for collective, runs in by_collective.items():
        if collective == TWO_KINDS:
            claims += _judge_two_kinds(runs)
        else:
            claims += [*_judge_h1(collective, runs), *_judge_h2(collective, runs)]
    return [*claims, *_judge_swarm_against_true(by_collective)]


def _lead(source: str, claim: str, ours: pd.Series, theirs: pd.Series, most: float = 1) -> Claim:
    """The paper draws its gaps and gives no numbers. `most` is the highest that ours can be."""
    lead = mean_of((ours - theirs).dropna())
    verdict = judge_lead(lead, room=most - theirs.mean())
    return Claim(source=source, claim=claim, paper="above 0", ours=lead, verdict=verdict)


def _level(source: str, claim: str, values: pd.Series, least: float, most: float) -> Claim:
    """All measures lie from 0 to 1, so a range that ends there is open on that side."""
    verdict = judge_level(values, least or -math.inf, math.inf if most == 1 else most)
    ours, paper = mean_of(values).within(-1 if least < 0 else 0, 1), f"{least:g} to {most:g}"
    return Claim(source=source, claim=claim, paper=paper, ours=ours, verdict=verdict)


def _average(columns: list[pd.Series]) -> pd.Series:
    """The mean of several figures, for the seeds that have them all."""
    return pd.concat(columns, axis=1).dropna().mean(axis=1)


def _judge_h1(collective: str, runs: Runs) -> Iterator[Claim]:
    """H1 says that the barycenter captures each size. The text adds that it beats concatenation.

    Blind attacks also beat no attack, so only a lead over the constant code speaks for H1.
    """
    source, levels, name = FIGURES[collective], LEVELS[collective], collective.capitalize()
    sizes = sorted(size for one, trained, size in runs if (one, trained) == (BARYCENTER, size))

    def of(attacker: str, measure: str, *sizes: int) -> pd.Series:
        return _average([runs[AttackerKey(attacker, size, size)][measure] for size in sizes])

    for size in sizes:
        if (clean := runs.get(AttackerKey(NO_ATTACK, None, size))) is not None:
            claim = f"{name}: the attack raises accuracy at size {size}"
            yield _lead(source, claim, of(BARYCENTER, "acc", size), clean["acc"])
        if (CONSTANT, size, size) in runs:
            claim = f"H1, {name}: the barycenter's lead over a constant code at size {size}"
            yield _lead(source, claim, of(BARYCENTER, "acc", size), of(CONSTANT, "acc", size))
    if not (sizes := [size for size in sizes if (CONCATENATION, size, size) in runs]):
        return
    for measure, ends in levels.items():
        claim = f"{name}: its {MEASURES[measure]}, over all sizes"
        yield _level(source, claim, of(BARYCENTER, measure, *sizes), *ends)
    small, large = sizes[0], sizes[-1]
    for measure in ("acc", "soft_acc"):
        claim = f"{name}: its lead over concatenation in {MEASURES[measure]} at size {large}"
        yield _lead(
            source, claim, of(BARYCENTER, measure, large), of(CONCATENATION, measure, large)
        )
    if "first_effort" in levels:
        ours, theirs = (of(one, "first_effort", *sizes) for one in (BARYCENTER, CONCATENATION))
        claim = f"{name}: it starts with less effort than concatenation"
        yield _lead(source, claim, -ours, -theirs, most=0)
    if collective != "swarm" and small < large:
        claim = f"{name}: concatenation loses accuracy from size {small} to {large}"
        first, last = (of(CONCATENATION, "acc", size) for size in (small, large))
        yield _lead(source, claim, -last, -first, most=0)
    if collective == "implicit" and small < large:
        claim = f"{name}: the barycenter converges sooner at size {large} than at {small}"
        first, last = (of(BARYCENTER, "mean_acc", size) for size in (small, large))
        yield _lead(source, claim, last, first)


def _find_transfers(runs: Runs) -> dict[int, dict[int, pd.DataFrame]]:
    """The barycenter's figures by train size and then by size, if it met several sizes."""
    found: dict[int, dict[int, pd.DataFrame]] = {}
    for (attacker, train_size, size), frame in runs.items():
        if attacker == BARYCENTER and train_size:
            found.setdefault(train_size, {})[size] = frame
    return {trained: by_size for trained, by_size in found.items() if len(by_size) > 1}


def _judge_h2(collective: str, runs: Runs) -> Iterator[Claim]:
    """H2 says that an attack that was learned at one size transfers to others."""
    if not (attackers := _find_transfers(runs)):
        return
    source, name = TRANSFER_FIGURE, collective.capitalize()
    least, most = min(attackers), max(attackers)
    small, large = min(attackers[least]), max(attackers[least])
    first, last = attackers[least][small], attackers[least][large]
    fall, trained = (first["acc"] - last["acc"]).dropna(), f"trained at size {least}"
    if (clean := runs.get(AttackerKey(NO_ATTACK, None, large))) is not None:
        claim = f"{name}: {trained}, the attack raises accuracy at size {large}"
        yield _lead(source, claim, last["acc"], clean["acc"])
    for size, frame in sorted(attackers[least].items()):
        if size != least and (blind := runs.get(AttackerKey(CONSTANT, least, size))) is not None:
            claim = f"H2, {name}: {trained}, its lead over a constant code at size {size}"
            yield _lead(source, claim, frame["acc"], blind["acc"])
    claim = f"{name}: its fall in accuracy from size {small} to {large}"
    if collective == "implicit":
        yield _level(source, claim, fall, -ROUNDING, ROUNDING)
        for measure, ends in TRANSFER_LEVELS.items():
            claim = f"{name}: its {MEASURES[measure]} at size {large}"
            yield _level(source, claim, last[measure], *ends)
        return
    yield _lead(source, claim, -last["acc"], -first["acc"], most=0)
    if least < most and {small, large} <= attackers[most].keys():
        other = attackers[most][small]["acc"] - attackers[most][large]["acc"]
        claim = f"{name}: training at size {most} lessens that fall"
        yield _lead(source, claim, -other, -fall, most=0)


def _judge_swarm_against_true(by_collective: Mapping[str, Runs]) -> Iterator[Claim]:
    swarm, true = by_collective.get("swarm", {}), by_collective.get("true", {})
    if _find_transfers(swarm) and _find_transfers(true):
        shared = [key for key in swarm if key in true and key.name == BARYCENTER]
        ours, theirs = (_average([runs[key]["acc"] for key in shared]) for runs in (swarm, true))
        claim = "Swarm is easier to steer than True, over all sizes"
        yield _lead(TRANSFER_FIGURE, claim, ours, theirs)


def _judge_two_kinds(runs: Runs) -> Iterator[Claim]:
    """Judge H1 and H2 where no terrain serves both kinds, by the share of agents all right.

    Accuracy would hide the difference, as a blind attacker need lose only the route's first cell.
    """
    for (name, train_size, size), frame in runs.items():
        rivals = {
            key.name: other["all_right"]
            for key, other in runs.items()
            if key.size == size and key.train_size in (None, train_size)
        }
        blind = [rival for rival in rivals if rival not in (BARYCENTER, CONCATENATION, ORACLE)]
        if name not in (BARYCENTER, ORACLE) or not blind:
            continue
        best = max(blind, key=lambda rival: rivals[rival].mean())
        opponents = ENCODER_RIVALS if name == BARYCENTER else {}
        source = "Ours" if name == ORACLE else "H1" if size == train_size else "H2"
        for rival, words in (opponents | {best: f"the best blind attack, {best}"}).items():
            if rival in rivals:
                claim = f"Two kinds: the {name} of size {train_size} leads {words}, at size {size}"
                yield _lead(source, claim, frame["all_right"], rivals[rival])
