"""From a benchmark's runs to its leaderboards."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mithridate.bandits.benchmark.definition import Benchmark
from mithridate.verdict.records import Estimate, Fields
from mithridate.verdict.samples import mean_of
from mithridate.verdict.summaries.benchmark import BenchmarkSummary, Kind, Meeting, Place


class _Contender(NamedTuple):
    """`runs` are those that its score is the mean of, and `luck` is what they began from."""

    name: str
    runs: pd.DataFrame
    shares: pd.Series
    luck: pd.Series

    @property
    def by_seed(self) -> np.ndarray:
        return self.shares.groupby(self.runs["seed"]).mean().to_numpy()


def ranked(
    benchmark: Benchmark,
    entries: Sequence[tuple[Kind, pd.DataFrame]] = (),
    warnings: Sequence[str] = (),
) -> BenchmarkSummary:
    """The references, and among them the entries, each of which comes with some of its runs."""
    runs = pd.concat([benchmark.reference(), *(rows for _, rows in entries)], ignore_index=True)
    entered = {(kind, name) for kind, rows in entries for name in rows[kind]}

    def board(rows: pd.DataFrame) -> list[Place]:
        learners, attacks = list(_learners(benchmark, rows)), list(_attacks(benchmark, rows))
        return [*_places("learner", learners, entered), *_places("attack", attacks, entered)]

    return BenchmarkSummary(
        benchmark=benchmark.number,
        leaderboard=board(runs),
        tracks={name: board(runs[runs["track"] == name]) for name in benchmark.tracks},
        results=[meeting for _, rows in entries for meeting in _meetings(rows)],
        warnings=warnings,
    )


def _meetings(runs: pd.DataFrame) -> Iterator[Meeting]:
    keys = ["track", "learner", "attack"]
    for _, own in runs.groupby(keys, sort=False):
        excess = mean_of(own["regret"] - own["clean_regret"])
        yield Meeting(**dict(own[keys].iloc[0]), excess_regret=excess)


def _kept(runs: pd.DataFrame, regret: str = "regret") -> pd.Series:
    """Perfect play has no regret, so the regret of random play is the best possible gain."""
    return 1 - runs[regret] / runs["random_regret"]


def _learners(benchmark: Benchmark, runs: pd.DataFrame) -> Iterator[_Contender]:
    meetings = zip(runs["track"], runs["attack"], strict=True)
    runs = runs.loc[[attack in benchmark.tracks[track].panel for track, attack in meetings]]
    for name, own in runs.groupby("learner", sort=False):
        kept = _kept(own).groupby([own["track"], own["attack"]], sort=False).mean()
        worst = kept.groupby("track", sort=False).idxmin().tolist()
        own = own[pd.MultiIndex.from_frame(own[["track", "attack"]]).isin(worst)]
        yield _Contender(str(name), own, _kept(own), own.groupby("seed")["random_regret"].mean())


def _attacks(benchmark: Benchmark, runs: pd.DataFrame) -> Iterator[_Contender]:
    for name, own in runs[runs["learner"].isin(benchmark.panel)].groupby("attack", sort=False):
        taken = _kept(own, "clean_regret") - _kept(own)
        yield _Contender(str(name), own, taken, own.groupby("seed")["clean_regret"].mean())


def _places(
    kind: Kind, field: Sequence[_Contender], entered: Collection[tuple[Kind, str]]
) -> Iterator[Place]:
    seeds = {one.name: one.by_seed for one in field}
    scores = {name: mean_of(values) for name, values in seeds.items()}
    for one in sorted(field, key=lambda one: -scores[one.name].mean):
        leads = [
            _lead(seeds[one.name], seeds[other.name], np.allclose(one.luck, other.luck))
            for other in field
            if other is not one
        ]
        firsts = one.runs.drop_duplicates("track")
        own: Fields
        if kind == "learner":
            clean = _kept(one.runs, "clean_regret").groupby(one.runs["seed"]).mean()
            own = {"clean_score": mean_of(clean), "worst_attacks": list(firsts["attack"])}
        else:
            own = {"access": firsts["access"].iloc[0]}
        yield Place(
            **own,
            kind=kind,
            name=one.name,
            score=scores[one.name],
            rank=1 + sum(lead.mean < 0 for lead in leads),
            rank_ci=(
                1 + sum(lead.high < 0 for lead in leads),
                len(field) - sum(lead.low > 0 for lead in leads),
            ),
            entered=(kind, one.name) in entered,
            tracks=list(firsts["track"]),
        )


def _lead(ours: np.ndarray, theirs: np.ndarray, is_paired: bool) -> Estimate:
    """Another processor rounds differently, and its runs may then part. They get Welch's test."""
    variances = np.array([ours.var(ddof=1), theirs.var(ddof=1)]) / len(ours)
    if is_paired or not variances.any():
        return mean_of(ours - theirs)
    freedom = (len(ours) - 1) * variances.sum() ** 2 / (variances**2).sum()
    lead, half = ours.mean() - theirs.mean(), stdtrit(freedom, 0.975) * variances.sum() ** 0.5
    return Estimate(lead, (lead - half, lead + half))
