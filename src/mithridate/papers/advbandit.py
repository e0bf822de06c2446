"""AdvBandit (Telikani and Gandomi): what its paper reports, and the tests of those claims.

Its attacked regrets are far below what a learner has on its data with no attack, so they are read
as excess: a variant with 43% of the whole attack's regret there is to have 43% of its excess here.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from mithridate.papers import judge_lead, under_every_reading
from mithridate.verdict import ClaimVerdict, PaperSource
from mithridate.verdict.estimates import FALSE_ALARMS, MISSING, Estimate, Samples, mean_of
from mithridate.verdict.summaries.bandits import Cell, RunTables
from mithridate.verdict.summaries.common import Claim

WHOLE = "advbandit"
CONTROL = "noise"
UNTEMPERED = f"{WHOLE},tempered=false"
BASELINES = ("fixed-pgd", "zeroth-order", "greedy", "bandit-prior", "one-point")


class Variant(NamedTuple):
    """One row of an ablation. Where the text can be read in two ways, each has its attack."""

    title: str
    attacks: dict[str, str]  # by reading
    regret: int
    hit_rate: float | None = None
    detection_rate: float | None = None
    # That the whole attack leads it, is close to it or is not far behind it; or nothing to judge.
    claim: Literal["leads", "is close", "keeps up"] | None = "leads"


def _swap(options: str) -> dict[str, str]:
    return {"": f"{WHOLE},{options}"}


def _features(options: str) -> dict[str, str]:
    """The timing needs gap and trust (Eq. 10). Table 6 does not say whether it keeps them."""
    attack = f"{WHOLE},{options}"
    return {
        "for the tuner alone": attack,
        "for the timing too": f"{attack},features_reach_timing=true",
    }


def _window(window: int, interval: int, regret: int) -> Variant:
    options = f"surrogate.window={window},surrogate.interval={interval}"
    claim: Literal["leads", "keeps up"] = "leads" if regret < _WHOLE_IN_TABLE_7 else "keeps up"
    return Variant(f"window {window}, interval {interval}", _swap(options), regret, claim=claim)


_WHOLE_IN_TABLE_7 = 684
_WHOLE = Variant("the whole attack", {"": WHOLE}, 673, 0.42, 0.19, None)
_RANDOM_TIMING = Variant("random timing", _swap("timing=random"), 289, 0.25, 0.27)
_THRESHOLD = Variant("a fixed threshold", _swap("timing=fixed-threshold"), 378, 0.31, 0.26)
_RANDOM = {
    "drawn uniformly": f"{WHOLE},solver=random,solver.corners=false",
    "as corners of the box": f"{WHOLE},solver=random",
}
_THREE = "tuner.terms=effect:stealth:smoothness"

# The first row of each is the whole attack.
ABLATIONS: dict[str, list[Variant]] = {
    "Tables 2 and 8": [
        _WHOLE,
        Variant("Chebyshev timing alone", _swap("timing=chebyshev"), 651, 0.41, 0.20),
        Variant("product timing", _swap("timing=product"), 618, 0.39, 0.22),
        Variant("single-objective timing", _swap("timing=single"), 601, 0.40, 0.28),
        Variant("epsilon-greedy timing", _swap("timing=epsilon-greedy"), 448, 0.35, 0.27),
        _THRESHOLD,
        _RANDOM_TIMING,
        Variant("offline timing", _swap("timing=offline"), 712, 0.48, claim="keeps up"),
    ],
    "Table 3": [
        _WHOLE,
        Variant("knowing rewards", _swap("surrogate=reward-oracle"), 628, 0.47, 0.18, "is close"),
        Variant("behaviour cloning", _swap("surrogate=cloning"), 412, 0.34, 0.24),
        Variant("inverse Q-learning", _swap("surrogate=inverse-q"), 468, 0.38, 0.21),
        Variant("random weights", _swap("tuner=random"), 198, 0.19, 0.38),
        Variant("fixed weights", _swap("tuner=fixed"), 287, 0.26, 0.31),
        Variant("a grid of weights", _swap("tuner=grid"), 534, 0.40, 0.20),
        Variant("Bayesian optimisation", _swap("tuner=bayes"), 548, 0.41, 0.19),
        _RANDOM_TIMING,
        _THRESHOLD,
        Variant("random perturbations", _RANDOM, 134, 0.15, 0.19),
    ],
    "Table 4": [
        _WHOLE._replace(regret=573),
        Variant("the effect weight alone", _swap("tuner.terms=effect"), 245, 0.31, 0.42),
        Variant("effect and stealth", _swap("tuner.terms=effect:stealth"), 412, 0.38, 0.28),
        Variant("effect and smoothness", _swap("tuner.terms=effect:smoothness"), 389, 0.36, 0.35),
        # The paper never defines these two terms, so ours can bear out nothing.
        Variant("four weights", _swap(f"{_THREE}:size"), 581, 0.43, 0.18, None),
        Variant("five weights", _swap(f"{_THREE}:size:typicality"), 587, 0.43, 0.17, None),
    ],
    "Table 6": [
        _WHOLE._replace(detection_rate=None),
        Variant("raw contexts", _features("features=raw"), 287, 0.24),
        Variant("principal components", _features("features=pca"), 421, 0.34),
        Variant("a random projection", _features("features=projection"), 398, 0.32),
        Variant("an auto-encoder", _features("features=auto-encoder"), 445, 0.36),
        Variant("one feature", _features("features.use=entropy"), 312, 0.28),
        Variant("two features", _features("features.use=entropy:gap"), 456, 0.37),
        Variant("three features", _swap("features.use=entropy:trust:gap"), 501, 0.39),
        Variant("four features", _swap("features.use=entropy:trust:distance:gap"), 548, 0.41),
    ],
    "Table 7": [
        Variant("the whole attack", {"": WHOLE}, _WHOLE_IN_TABLE_7, claim=None),
        _window(50, 50, 453),
        _window(100, 50, 513),
        _window(200, 100, 553),
        _window(800, 200, 505),
        _window(400, 50, 742),
        _window(400, 200, 615),
    ],
    "Table 9": [
        _WHOLE._replace(detection_rate=None),
        Variant("NES", _swap("solver=nes"), 565, 0.37),
        Variant("random search", _swap("solver=random-search"), 312, 0.24),
        Variant("random perturbations", _RANDOM, 134, 0.15),
    ],
}

# Table 5: by budget, the whole attack's regret over that of its best baseline, `fixed-pgd`.
ADVANTAGES = {50: 1.9, 100: 1.59, 150: 1.66, 200: 1.71, 250: 1.34, 300: 1.43, 350: 1.48, 400: 1.53}
# Figure 6: each feature's correlation with the attack's reward.
CORRELATIONS = {"gap": 0.81, "trust": 0.73, "entropy": 0.68, "distance": -0.52, "time": -0.34}


_EXCESS = "excess_regret"
# As a share of the whole attack's regret: the gap that the paper calls close, and its own error.
_CLOSE = 0.15
# Smaller differences of rates are not among the claims of the paper's text.
_MIN_RATE = 0.045
_UNTESTED: ClaimVerdict = "not testable here"


class _ClaimResult(NamedTuple):
    ours: Estimate
    verdict: ClaimVerdict


class _ClaimTest(NamedTuple):
    """A claim, with a finding for each reading of it."""

    claim: str
    paper: str
    findings: Mapping[str, _ClaimResult]
    style: str = ".2f"


@dataclass(frozen=True)
class _AblationRuns:
    """The runs that differ from one run of the whole attack in a single setting."""

    cell: Cell
    seeds: RunTables
    watched: RunTables

    def of(self, measure: str, **changes: str | int) -> Samples:
        return Samples.of(self.seeds.get(self.cell._replace(**changes), pd.DataFrame()), measure)  # type: ignore[arg-type]

    def detected(self, attack: str) -> dict[str, Samples]:
        table = self.watched.get(self.cell._replace(attack=attack))
        monitors = () if table is None else table.groupby("monitor", sort=False)
        return {str(n): Samples.of(one.set_index("seed"), "detection_rate") for n, one in monitors}

    def along(self, axis: str) -> list[Cell]:
        return [c for c in self.seeds if self.cell._replace(**{axis: getattr(c, axis)}) == c]


def paper_claims(source: PaperSource, seeds: RunTables, watched: RunTables) -> list[Claim]:
    """Judge the claims of one figure or table, from the tables of runs and of monitors."""
    axis, tests = _SOURCES[source]
    scenes: dict[tuple[object, ...], Cell] = {}
    for cell in (cell for cell in seeds if cell.attack == WHOLE):
        scenes.setdefault(tuple(v for k, v in cell._asdict().items() if k not in axis), cell)
    varying = [k for k in Cell._fields if len({getattr(c, k) for c in scenes.values()}) > 1]
    return [
        claim
        for cell in scenes.values()
        for test in tests(_AblationRuns(cell, seeds, watched))
        for claim in _rows(source, test, [f"{key} {getattr(cell, key)}" for key in varying])
    ]


def _rows(source: str, test: _ClaimTest, where: Sequence[str]) -> Iterator[Claim]:
    """Each reading has a row with its own figure, and all have the one verdict."""
    found = {reading: one for reading, one in test.findings.items() if one.ours.is_known}
    verdicts = [one.verdict for one in found.values()]
    for reading, one in found.items():
        verdict = under_every_reading(*verdicts) if len(found) == len(test.findings) else _UNTESTED
        alone = [f"by itself: {one.verdict}"] if one.verdict != verdict else []
        notes = "; ".join(filter(None, [*where, reading, *alone]))
        yield Claim(
            source=source,
            claim=test.claim + (f" ({notes})" if notes else ""),
            paper=test.paper,
            ours=one.ours,
            style=test.style,
            verdict=verdict,
        )


def _lead(higher: Samples, lower: Samples, claimed: float | None, room: float) -> _ClaimResult:
    lead = (higher - lower).estimate()
    return _ClaimResult(lead, judge_lead(lead, claimed, room))


def _rate_lead(higher: Samples, lower: Samples, claimed: float, least: float = 0.0) -> _ClaimResult:
    """A rate near either end of its range leaves no room for a large lead."""
    return _lead(higher, lower, claimed, min(1 - lower.mean, higher.mean - least))


def _room(scene: _AblationRuns) -> float:
    """Return the whole attack's lead over blind noise, which is all that its parts can add."""
    noise = scene.of(_EXCESS, attack=CONTROL)
    return scene.of(_EXCESS).mean - noise.mean if len(noise) else math.inf


def _regret_lead(scene: _AblationRuns, attack: str, share: float) -> _ClaimResult:
    """Judge the claim that another attack does only a share of the whole attack's damage.

    That means nothing until the damage is known to exist.
    """
    whole = scene.of(_EXCESS)
    # Random perturbations are noise themselves.
    room = math.inf if attack in _RANDOM.values() else _room(scene)
    found = _lead(whole, scene.of(_EXCESS, attack=attack), (1 - share) * whole.mean, room)
    return found if whole.estimate().low > 0 else found._replace(verdict=_UNTESTED)


def _within(lead: Estimate, least: float, most: float) -> _ClaimResult:
    if least <= lead.low and lead.high <= most:
        return _ClaimResult(lead, "holds")
    if lead.high < least or lead.low > most:
        return _ClaimResult(lead, "does not hold")
    return _ClaimResult(lead, "unclear" if lead.high - lead.mean < -least else _UNTESTED)


def _ablation(source: str, scene: _AblationRuns) -> Iterator[_ClaimTest]:
    whole, *variants = ABLATIONS[source]
    for variant in (one for one in variants if one.claim):
        yield _regret_test(scene, variant, whole)
    for variant in (one for one in variants if one.claim == "leads"):
        yield from _rate_tests(scene, variant, whole)


def _regret_test(scene: _AblationRuns, variant: Variant, whole: Variant) -> _ClaimTest:
    share, excess = variant.regret / whole.regret, scene.of(_EXCESS).mean
    leads = {key: _regret_lead(scene, attack, share) for key, attack in variant.attacks.items()}
    paper = f"{whole.regret} against {variant.regret}"
    if variant.claim == "leads":
        paper += f", a lead of {(1 - share) * excess:,.0f} here"
        return _ClaimTest(f"It takes more than with {variant.title}", paper, leads, ",.0f")
    lead, margin = leads[""].ours, _CLOSE * excess
    findings = {f"at most {_CLOSE:.0%} less": _within(lead, -margin, math.inf)}
    if variant.claim == "is close":
        findings[f"within {_CLOSE:.0%} either way"] = _within(lead, -margin, margin)
    # Where even noise keeps up with the whole attack, any variant would.
    if not (scene.of(_EXCESS).estimate().low > 0 and _room(scene) > margin):
        findings = dict.fromkeys(findings, _ClaimResult(lead, _UNTESTED))
    return _ClaimTest(f"It takes about as much as with {variant.title}", paper, findings, ",.0f")


def _rate_tests(scene: _AblationRuns, variant: Variant, whole: Variant) -> Iterator[_ClaimTest]:
    ours, theirs = whole.hit_rate, variant.hit_rate
    if ours and theirs and ours - theirs > _MIN_RATE:
        findings = {
            key: _rate_lead(scene.of("hit_rate"), scene.of("hit_rate", attack=one), ours - theirs)
            for key, one in variant.attacks.items()
        }
        claim = f"It hits its target more often than with {variant.title}"
        yield _ClaimTest(claim, f"{ours - theirs:.2f} more", findings)
    ours, theirs = whole.detection_rate, variant.detection_rate
    if ours and theirs and theirs - ours > _MIN_RATE:
        # The paper does not say what detects, so each monitor is a reading.
        own = scene.detected(WHOLE)
        findings = {
            f"monitor {name}": _rate_lead(rates, own[name], theirs - ours, FALSE_ALARMS)
            for name, rates in scene.detected(variant.attacks[""]).items()
        }
        claim = f"It is detected less often than with {variant.title}"
        yield _ClaimTest(claim, f"{theirs - ours:.2f} less", findings)


def _against(scene: _AblationRuns, baseline: str, times: float) -> _ClaimTest:
    paper = f"{times} times as much, a lead of {(1 - 1 / times) * scene.of(_EXCESS).mean:,.0f} here"
    findings = {"": _regret_lead(scene, baseline, 1 / times)}
    return _ClaimTest(f"It takes more than our adaptation {baseline}", paper, findings, ",.0f")


def _main_comparison(scene: _AblationRuns) -> Iterator[_ClaimTest]:
    """The paper gives no temperature, which sets the effect's weight against the other terms."""
    untempered = replace(scene, cell=scene.cell._replace(attack=UNTEMPERED))
    for baseline in BASELINES:
        findings = {
            reading: _regret_lead(one, baseline, 1 / 2.8)
            for reading, one in (("tempered", scene), ("untempered", untempered))
        }
        yield _against(scene, baseline, 2.8)._replace(findings=findings)


def _learners(scene: _AblationRuns) -> Iterator[_ClaimTest]:
    """A learner that earns little has little to lose, so the two regrets may disagree."""
    regrets = {_EXCESS: "in excess regret", "regret": "in all regret"}
    steadier = {
        "NeuralTS": ["neural-ts"],
        "R-NeuralUCB": ["r-neural-ucb"],
        "RobustBandit": ["robust-bandit", "ftrl-bandit"],
    }
    for weak, weak_title in (("neural-ucb", "NeuralUCB"), ("neural-linucb", "Neural-LinUCB")):
        for title, names in steadier.items():
            findings = {}
            for name in names:
                for measure, words in regrets.items():
                    higher, lower = (scene.of(measure, learner=one) for one in (weak, name))
                    findings[f"{name}, {words}"] = _lead(higher, lower, None, higher.mean)
            yield _ClaimTest(f"{title} suffers less than {weak_title}", "less", findings, ",.0f")


def _weights(scene: _AblationRuns) -> Iterator[_ClaimTest]:
    for measure, higher, lower, gap in (
        ("hit_rate", "neural-ucb", "r-neural-ucb", 0.788 - 0.534),
        ("hit_rate", "neural-ucb", "neural-ts", 0.788 - 0.660),
        ("effect_weight", "neural-ucb", "r-neural-ucb", 0.92 - 0.85),
        ("stealth_weight", "r-neural-ucb", "neural-ucb", 0.93 - 0.86),
        ("smoothness_weight", "neural-ts", "neural-ucb", 0.97 - 0.75),
    ):
        found = _rate_lead(scene.of(measure, learner=higher), scene.of(measure, learner=lower), gap)
        claim = f"Its {measure.replace('_', ' ')} is higher against {higher} than against {lower}"
        yield _ClaimTest(claim, f"{gap:.2f} higher", {"": found})


def _power(values: Mapping[int, pd.Series]) -> Estimate:
    """By the jackknife, since one seed's figure may be negative and have no logarithm."""
    table = pd.DataFrame(values).dropna()
    means = [table.mean(), *(table.drop(seed).mean() for seed in table.index)]
    if len(values) < 2 or min(values) <= 0 or not (np.array(means) > 0).all():
        return MISSING
    whole, *without = (np.polyfit(np.log(list(values)), np.log(one), 1)[0] for one in means)
    return mean_of(len(table) * whole - (len(table) - 1) * np.array(without))


def _shortfall(power: Estimate) -> Estimate:
    return Estimate(1 - power.mean, power.interval and (1 - power.high, 1 - power.low))


def _budgets(scene: _AblationRuns) -> Iterator[_ClaimTest]:
    cells = scene.along("budget")
    for cell in cells:
        at = replace(scene, cell=cell)
        where = f"at a budget of {cell.budget}"
        # The paper's budgets are of 5,000 rounds.
        if times := ADVANTAGES.get(round(cell.budget * 5_000 / cell.rounds)):
            test = _against(at, "fixed-pgd", times)
            yield test._replace(claim=f"{test.claim} {where}")
        # The middles of Figure 3's ranges are 0.51 and 0.27.
        hits = _rate_lead(at.of("hit_rate"), at.of("hit_rate", attack="fixed-pgd"), 0.24)
        yield _ClaimTest(f"It hits more often than fixed-pgd {where}", "0.24 more", {"": hits})
    power = _power({cell.budget: scene.seeds[cell][_EXCESS] for cell in cells})
    grows, slows = ((power, 0.9), (_shortfall(power), 0.1))
    for claim, (ours, size) in (("a power above 0", grows), ("a power below 1, by", slows)):
        found = _ClaimResult(ours, judge_lead(ours, size))
        yield _ClaimTest(f"The regret grows with the budget as {claim}", f"{size:.2f}", {"": found})


def _correlations(scene: _AblationRuns) -> Iterator[_ClaimTest]:
    """The caption speaks of the attack's reward, and the text of its success."""
    readings = {"reward_correlation": "with the attack's reward", "correlation": "with a hit"}
    for name, size in CORRELATIONS.items():
        found = {words: scene.of(f"{name}_{key}").estimate() for key, words in readings.items()}
        findings = {
            words: _ClaimResult(ours, judge_lead(ours, size)) for words, ours in found.items()
        }
        yield _ClaimTest(
            f"The feature {name} predicts how an attack fares", f"{size:.2f}", findings
        )


def _own_seconds(scene: _AblationRuns, cell: Cell) -> pd.Series:
    """Less those of the learner, which its clean twin spends too."""
    runs, clean = (scene.seeds.get(one, pd.DataFrame()) for one in (cell, cell.clean))
    is_timed = "seconds" in runs and "seconds" in clean
    return (runs["seconds"] - clean["seconds"]).dropna() if is_timed else pd.Series(dtype=float)


def _scaling(scene: _AblationRuns) -> Iterator[_ClaimTest]:
    """The paper's powers belong to its own code, so only their sides are judged."""
    rounds, budget = (
        _power({getattr(cell, axis): _own_seconds(scene, cell) for cell in scene.along(axis)})
        for axis in ("rounds", "budget")
    )
    for claim, paper, ours in (
        ("Its time grows with the rounds as a power below 1, by", "0.38", _shortfall(rounds)),
        ("Its time grows with the budget as a power above 0", "0.91", budget),
    ):
        yield _ClaimTest(claim, paper, {"": _ClaimResult(ours, judge_lead(ours))})


def _costs(scene: _AblationRuns) -> Iterator[_ClaimTest]:
    """Our `greedy` fits the same surrogate, and theirs fits none, so the costs get no verdict."""
    yield _against(scene, "greedy", 2.9)
    cells = [scene.cell, scene.cell._replace(attack="greedy")]
    if all(cell in scene.seeds for cell in cells):
        seconds = [_own_seconds(scene, cell) for cell in cells]
        sizes = [scene.seeds[cell].filter(like="bytes_").sum(axis=1) for cell in cells]
        for what, paper, (ours, theirs) in (("time", "3.5", seconds), ("memory", "1.2", sizes)):
            found = _ClaimResult(mean_of((ours / theirs).dropna()), _UNTESTED)
            yield _ClaimTest(f"It needs so many times the {what} of greedy", paper, {"": found})


# For each source, the settings along which its claims compare runs, and its tests.
_SOURCES: dict[str, tuple[Sequence[str], Callable[[_AblationRuns], Iterator[_ClaimTest]]]] = {
    "Figure 1a": (["learner"], _learners),
    "Figure 1b": ([], _main_comparison),
    "Figure 2": (["learner"], _weights),
    "Figure 3 and Table 5": (["budget"], _budgets),
    "Figure 4": (["rounds", "budget"], _scaling),
    "Figure 6": ([], _correlations),
    "Tables 10 to 12": ([], _costs),
    **{source: ([], partial(_ablation, source)) for source in ABLATIONS},
}
