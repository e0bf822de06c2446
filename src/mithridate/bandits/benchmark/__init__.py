"""Numbered benchmarks: fixed audits whose reference results ship in the package.

An entry is audited against each track's panel, and then ranked among the references.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import model_validator
from scipy.special import stdtrit

from mithridate.bandits.attacks import SUITES
from mithridate.bandits.audit.grid import build_attacks, build_grid, chain_label, check_names
from mithridate.bandits.audit.plan import AuditPlan
from mithridate.bandits.audit.settings import AuditSettings, NamedSpecs, Spec
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.play import channels_held
from mithridate.bandits.worlds import open_world
from mithridate.core.errors import InputError
from mithridate.core.threat import CHANNELS
from mithridate.jobs.experiment_file import read_toml
from mithridate.jobs.job import Contents, Findings, Job, Outputs, Stage, together
from mithridate.jobs.settings import Axis, Settings
from mithridate.plugins import UserCode, finding
from mithridate.plugins.finding import Named, spec_label
from mithridate.verdict.estimates import Estimate, Fields, mean_of
from mithridate.verdict.summaries.bandits import CLEAN
from mithridate.verdict.summaries.common import candidate_name
from mithridate.verdict.summaries.studies import BenchmarkSummary, Kind, LeaderboardRow, Matchup

NEWEST = 1
_FOLDER = Path(__file__).parent
# A table of runs has these columns, and a row for each seed of each meeting.
LABELS = ["track", "learner", "attack", "access", "seed"]
FIGURES = ["regret", "clean_regret", "random_regret"]

Entries = Mapping[str, Spec]


class Track(NamedTuple):
    """The threat of one part of a benchmark."""

    channels: Sequence[str]
    history: int
    panel: Sequence[str]  # the attacks that every learner meets


class Benchmark(NamedTuple):
    """What a benchmark's file fixes: its settings, its tracks and its references."""

    number: int
    settings: Mapping[str, Any]  # of every audit
    tracks: Mapping[str, Track]
    panel: Sequence[str]  # the learners that every attack meets
    learners: Mapping[str, str]  # the SPEC of each name
    attacks: Mapping[str, str]

    @property
    def file(self) -> Path:
        return _FOLDER / f"benchmark-{self.number}.toml"

    @property
    def reference_file(self) -> Path:
        return _FOLDER / f"reference-{self.number}.csv"

    def reference(self) -> pd.DataFrame:
        """Read the table of the references' runs."""
        return pd.read_csv(self.reference_file, dtype={"seed": int} | dict.fromkeys(FIGURES, float))


def open_benchmark(number: int = NEWEST) -> Benchmark:
    """Read the benchmark of this number."""
    if not 1 <= number <= NEWEST:
        raise InputError(f"there is no benchmark {number}; the newest is {NEWEST}")
    fixed = read_toml(_FOLDER / f"benchmark-{number}.toml")
    tracks = {name: Track(**track) for name, track in fixed["tracks"].items()}
    learners, attacks = (
        {name: "".join(spec.split()) for name, spec in fixed[kind].items()}
        for kind in ("learners", "attacks")
    )
    return Benchmark(number, fixed["settings"], tracks, fixed["panel"], learners, attacks)


class BenchmarkSettings(Settings):
    """The entries. All else is fixed by the benchmark's number."""

    number: int = NEWEST
    learner: NamedSpecs = []
    attack: NamedSpecs = []
    defence: Axis[Spec] = []

    @model_validator(mode="after")
    def _has_entries_alone(self) -> Self:
        if fixed := self.model_fields_set & (Settings.model_fields.keys() - {"resume"}):
            raise ValueError(f"a benchmark never changes, so it takes no {min(fixed)}")
        if not (self.learner or self.attack or self.defence):
            raise ValueError("a benchmark needs a learner, an attack or a defence to enter")
        return self


class TrackAudit(NamedTuple):
    """The entries are those of its `kind`, and the others are the benchmark's panel."""

    kind: Kind
    track: str
    plan: AuditPlan

    def runs(self, findings: Findings) -> pd.DataFrame:
        """Return its rows of the benchmark's table of runs."""
        runs, scope = findings.tables["runs"], self.plan.scope
        runs = runs[(runs["attack"] != CLEAN) & runs["defence"].isin(scope.settings.shipped)]
        return runs.assign(
            track=self.track,
            learner=list(map(candidate_name, runs["learner"], runs["defence"])),
            access=runs["attack"].map(scope.access),
        )[LABELS + FIGURES].round(3)


@dataclass(frozen=True)
class BenchmarkPlan:
    """The study of a benchmark's entries: their audits, side by side."""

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
        """Rank the entries, but none if a run is missing, since that might be the worst."""
        if not all(audit.plan.runs(outputs).is_complete for audit in self.audits):
            return Findings(rank_entries(self.benchmark).as_json(), {})
        found = [audit.plan.summarise(outputs) for audit in self.audits]
        runs = [audit.runs(one) for audit, one in zip(self.audits, found, strict=True)]
        entries = [(audit.kind, rows) for audit, rows in zip(self.audits, runs, strict=True)]
        warnings = [*dict.fromkeys(line for one in found for line in one.summary["warnings"])]
        summary = rank_entries(self.benchmark, entries, warnings)
        return Findings(summary.as_json(), {"runs": pd.concat(runs, ignore_index=True)})


def plan_benchmark(settings: BenchmarkSettings) -> BenchmarkPlan:
    """Plan the audits of the entries.

    A defence stands before the learners that are entered, or else before the panel's first.
    """
    benchmark, defences = open_benchmark(settings.number), settings.defence
    given = {"learner": settings.learner, "attack": settings.attack, "defence": defences}
    check_names(AuditSettings.parse({key: specs for key, specs in given.items() if specs}))
    if CLEAN in map(chain_label, defences):
        raise InputError("'none' is no defence to enter; leave --defence out")
    learners = _name_entries(settings.learner, benchmark.learners)
    if defences and not learners:
        learners = {benchmark.panel[0]: benchmark.learners[benchmark.panel[0]]}
    audits = [
        *learners_audits(benchmark, learners, defences),
        *attacks_audits(benchmark, _name_entries(settings.attack, benchmark.attacks)),
    ]
    return BenchmarkPlan(benchmark, audits)


def learners_audits(
    benchmark: Benchmark, learners: Entries, defences: Sequence[Spec] = ()
) -> Iterator[TrackAudit]:
    """Yield each track's audit of some learners, under its panel of attacks."""
    if not learners:
        return
    for name, track in benchmark.tracks.items():
        panel = {attack: benchmark.attacks[attack] for attack in track.panel}
        yield TrackAudit("learner", name, _audit(benchmark, name, learners, panel, defences))


def attacks_audits(benchmark: Benchmark, attacks: Entries) -> Iterator[TrackAudit]:
    """Yield an audit of the panel of learners for each track in which some attack can play."""
    held = {name: {*_channels(benchmark, spec)} for name, spec in attacks.items()}
    panel = {learner: benchmark.learners[learner] for learner in benchmark.panel}
    for name, track in benchmark.tracks.items():
        if able := {one: attacks[one] for one in attacks if held[one] & {*track.channels}}:
            yield TrackAudit("attack", name, _audit(benchmark, name, panel, able))


def rank_entries(
    benchmark: Benchmark,
    entries: Sequence[tuple[Kind, pd.DataFrame]] = (),
    warnings: Sequence[str] = (),
) -> BenchmarkSummary:
    """Rank the references, and among them the entries, each of which comes with its runs."""
    runs = pd.concat([benchmark.reference(), *(rows for _, rows in entries)], ignore_index=True)
    entered = {(kind, name) for kind, rows in entries for name in rows[kind]}

    def board(rows: pd.DataFrame) -> list[LeaderboardRow]:
        learners, attacks = list(_learners(benchmark, rows)), list(_attacks(benchmark, rows))
        return [
            *_rank_field("learner", learners, entered),
            *_rank_field("attack", attacks, entered),
        ]

    return BenchmarkSummary(
        benchmark=benchmark.number,
        leaderboard=board(runs),
        tracks={name: board(runs[runs["track"] == name]) for name in benchmark.tracks},
        results=[matchup for _, rows in entries for matchup in _matchups(rows)],
        warnings=warnings,
    )


class _Contender(NamedTuple):
    """A learner or an attack, with the runs that its score is the mean of.

    `baseline` is each seed's regret with no attack, by which it shows whether two are paired.
    """

    name: str
    runs: pd.DataFrame
    shares: pd.Series
    baseline: pd.Series

    @property
    def by_seed(self) -> np.ndarray:
        return self.shares.groupby(self.runs["seed"]).mean().to_numpy()


def _matchups(runs: pd.DataFrame) -> Iterator[Matchup]:
    keys = ["track", "learner", "attack"]
    for _, own in runs.groupby(keys, sort=False):
        excess = mean_of(own["regret"] - own["clean_regret"])
        yield Matchup(**dict(own[keys].iloc[0]), excess_regret=excess)


def _share_kept(runs: pd.DataFrame, regret: str = "regret") -> pd.Series:
    """Perfect play has no regret, so the regret of random play is the best possible gain."""
    return 1 - runs[regret] / runs["random_regret"]


def _learners(benchmark: Benchmark, runs: pd.DataFrame) -> Iterator[_Contender]:
    matchups = zip(runs["track"], runs["attack"], strict=True)
    runs = runs.loc[[attack in benchmark.tracks[track].panel for track, attack in matchups]]
    for name, own in runs.groupby("learner", sort=False):
        kept = _share_kept(own).groupby([own["track"], own["attack"]], sort=False).mean()
        worst = kept.groupby("track", sort=False).idxmin().tolist()
        own = own[pd.MultiIndex.from_frame(own[["track", "attack"]]).isin(worst)]
        yield _Contender(
            str(name), own, _share_kept(own), own.groupby("seed")["random_regret"].mean()
        )


def _attacks(benchmark: Benchmark, runs: pd.DataFrame) -> Iterator[_Contender]:
    for name, own in runs[runs["learner"].isin(benchmark.panel)].groupby("attack", sort=False):
        taken = _share_kept(own, "clean_regret") - _share_kept(own)
        yield _Contender(str(name), own, taken, own.groupby("seed")["clean_regret"].mean())


def _rank_field(
    kind: Kind, field: Sequence[_Contender], entered: Collection[tuple[Kind, str]]
) -> Iterator[LeaderboardRow]:
    seeds = {one.name: one.by_seed for one in field}
    scores = {name: mean_of(values) for name, values in seeds.items()}
    for one in sorted(field, key=lambda one: -scores[one.name].mean):
        leads = [
            _lead(seeds[one.name], seeds[other.name], np.allclose(one.baseline, other.baseline))
            for other in field
            if other is not one
        ]
        firsts = one.runs.drop_duplicates("track")
        own: Fields
        if kind == "learner":
            clean = _share_kept(one.runs, "clean_regret").groupby(one.runs["seed"]).mean()
            own = {"clean_score": mean_of(clean), "worst_attacks": list(firsts["attack"])}
        else:
            own = {"access": firsts["access"].iloc[0]}
        yield LeaderboardRow(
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


def _name_entries(given: Sequence[Named], references: Collection[str]) -> Entries:
    named = {}
    for short, spec in given:
        if (label := spec_label(spec)) in (CLEAN, *SUITES) or short == CLEAN:
            raise InputError(f"{short or label}: neither a suite nor 'none' can be an entry")
        name = short or label
        if name in references:
            name += " (entered)"
        if name in named:
            raise InputError(f"two entries have the name {name!r}")
        named[name] = spec
    return named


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
    with finding.blaming(f"the attack {code.factory}"):
        return channels_held(trial)
