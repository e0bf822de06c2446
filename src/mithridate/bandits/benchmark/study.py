"""Entries in a benchmark as audits against each track's panel, and their leaderboards."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mithridate.bandits.attacks import SUITES
from mithridate.bandits.audit.grid import Spec, build_attacks, build_grid, chain_label
from mithridate.bandits.audit.plan import AuditPlan
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.benchmark import FIGURES, LABELS, Benchmark
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.play import channels_held
from mithridate.bandits.worlds import open_world
from mithridate.core.errors import InputError
from mithridate.core.threat import CHANNELS
from mithridate.jobs.job import Contents, Findings, Job, Outputs, Stage, together
from mithridate.plugins import finding
from mithridate.plugins.code import UserCode
from mithridate.plugins.finding import Named, spec_label
from mithridate.verdict.records import Estimate, Fields
from mithridate.verdict.samples import mean_of
from mithridate.verdict.summaries.bandits import CLEAN
from mithridate.verdict.summaries.common import candidate_name
from mithridate.verdict.summaries.studies import BenchmarkSummary, Kind, Meeting, Place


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


Entries = Mapping[str, Spec]


class TrackAudit(NamedTuple):
    """The entries are those of its `kind`, and the others are the benchmark's panel."""

    kind: Kind
    track: str
    plan: AuditPlan

    def runs(self, findings: Findings) -> pd.DataFrame:
        """Its rows of the benchmark's table of runs."""
        runs, scope = findings.tables["runs"], self.plan.scope
        runs = runs[(runs["attack"] != CLEAN) & runs["defence"].isin(scope.settings.shipped)]
        return runs.assign(
            track=self.track,
            learner=list(map(candidate_name, runs["learner"], runs["defence"])),
            access=runs["attack"].map(scope.access),
        )[LABELS + FIGURES].round(3)


@dataclass(frozen=True)
class BenchmarkPlan:
    benchmark: Benchmark
    audits: Sequence[TrackAudit]
    notes: ClassVar[Sequence[str]] = ()
    contents: ClassVar[Contents] = Contents("benchmark", ["runs"])

    @property
    def jobs(self) -> Sequence[Job]:
        return next(self.waves({}), ())

    def waves(self, outputs: Outputs) -> Stage[None]:
        yield from together([audit.plan.play(outputs) for audit in self.audits], outputs)

    def summarise(self, outputs: Outputs) -> Findings:
        """An entry that lacks its worst runs would be flattered, so with any missing none ranks."""
        if not all(audit.plan.runs(outputs).is_complete for audit in self.audits):
            return Findings(ranked(self.benchmark).as_json(), {})
        found = [audit.plan.summarise(outputs) for audit in self.audits]
        runs = [audit.runs(one) for audit, one in zip(self.audits, found, strict=True)]
        entries = [(audit.kind, rows) for audit, rows in zip(self.audits, runs, strict=True)]
        warnings = [*dict.fromkeys(line for one in found for line in one.summary["warnings"])]
        summary = ranked(self.benchmark, entries, warnings)
        return Findings(summary.as_json(), {"runs": pd.concat(runs, ignore_index=True)})


def plan(
    benchmark: Benchmark,
    learners: Sequence[Named],
    attacks: Sequence[Named],
    defences: Sequence[Spec],
) -> BenchmarkPlan:
    """A defence stands before the learners that are entered, or else before the panel's first."""
    if CLEAN in map(chain_label, defences):
        raise InputError("'none' is no defence to enter; leave --defence out")
    entries = _named(learners, benchmark.learners)
    if defences and not entries:
        entries = {benchmark.panel[0]: benchmark.learners[benchmark.panel[0]]}
    audits = [
        *learners_audits(benchmark, entries, defences),
        *attacks_audits(benchmark, _named(attacks, benchmark.attacks)),
    ]
    return BenchmarkPlan(benchmark, audits)


def _named(given: Sequence[Named], references: Collection[str]) -> Entries:
    named = {}
    for short, spec in given:
        if (label := spec_label(spec)) in (CLEAN, *SUITES) or short == CLEAN:
            raise InputError(f"{short or label}: neither a suite nor 'none' can be an entry")
        name = short or label
        name += " (entered)" * (name in references)
        if name in named:
            raise InputError(f"two entries have the name {name!r}")
        named[name] = spec
    return named


def learners_audits(
    benchmark: Benchmark, learners: Entries, defences: Sequence[Spec] = ()
) -> Iterator[TrackAudit]:
    for name, track in benchmark.tracks.items() if learners else ():
        panel = {attack: benchmark.attacks[attack] for attack in track.panel}
        yield TrackAudit("learner", name, _audit(benchmark, name, learners, panel, defences))


def attacks_audits(benchmark: Benchmark, attacks: Entries) -> Iterator[TrackAudit]:
    """An attack plays in each track that has one of its channels."""
    held = {name: {*_channels(benchmark, spec)} for name, spec in attacks.items()}
    panel = {learner: benchmark.learners[learner] for learner in benchmark.panel}
    for name, track in benchmark.tracks.items():
        if able := {one: attacks[one] for one in attacks if held[one] & {*track.channels}}:
            yield TrackAudit("attack", name, _audit(benchmark, name, panel, able))


def _audit(
    benchmark: Benchmark,
    track: str,
    learners: Entries,
    attacks: Entries,
    defences: Sequence[Spec] = (),
) -> AuditPlan:
    channels, history, _ = benchmark.tracks[track]
    players = {"learner": learners, "attack": attacks, "defence": list(defences)}
    given = {**benchmark.settings, "channel": channels, "history": history, **players}
    return AuditPlan(build_grid(AuditSettings.parse(given)), benchmark.settings["seeds"])


def _channels(benchmark: Benchmark, spec: Spec) -> Collection[str]:
    *_, attack = build_attacks([Named(None, spec)], {}, paper=False).values()
    if isinstance(attack, UserCode):
        return finding.in_child(_users_channels, attack, benchmark.settings["data"])
    return [attack.channel] if attack.channel else CHANNELS


def _users_channels(code: UserCode, data: str) -> Collection[str]:
    """Only the object that a factory makes tells which methods it has."""
    trial = Trial(open_world(data), LEARNERS["linucb"], 1, 0, code)
    with finding.blamed_on(f"the attack {code.factory}"):
        return channels_held(trial)
