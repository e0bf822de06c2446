"""What AdvBandit's paper (Telikani and Gandomi) reports on Yelp, beside the SPECs that test it."""

from typing import Literal, NamedTuple

WHOLE = "advbandit"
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

# What an experiment file's key `claims` may name.
Source = Literal[
    "Figure 1a",
    "Figure 1b",
    "Figure 2",
    "Figure 3 and Table 5",
    "Figure 4",
    "Figure 6",
    "Tables 2 and 8",
    "Table 3",
    "Table 4",
    "Table 6",
    "Table 7",
    "Table 9",
    "Tables 10 to 12",
]
