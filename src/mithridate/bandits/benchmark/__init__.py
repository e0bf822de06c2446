"""The benchmark: fixed audits, in tracks, whose reference results ship in the package.

An entry is audited in each track that it suits, and then ranked among that track's references.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import model_validator
from scipy.special import stdtrit

from mithridate.bandits.attacks import SUITES
from mithridate.bandits.audit.grid import Grid, build_grid, chain_label, check_names
from mithridate.bandits.audit.plan import AuditPlan
from mithridate.bandits.audit.settings import AuditSettings, NamedSpecs, Spec
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.play import run_trial
from mithridate.core.errors import InputError, nearest_hint
from mithridate.jobs.experiment_file import read_toml
from mithridate.jobs.job import Contents, Findings, Job, Outputs, Stage, together
from mithridate.jobs.settings import Axis, Settings
from mithridate.plugins import finding, user_code_of
from mithridate.plugins.finding import Named, spec_label
from mithridate.verdict.estimates import Estimate, Fields, mean_of
from mithridate.verdict.summaries.bandits import CLEAN
from mithridate.verdict.summaries.common import candidate_name
from mithridate.verdict.summaries.studies import BenchmarkSummary, Kind, LeaderboardRow, Matchup

NEWEST = 2
FILE = Path(__file__).with_name(f"benchmark-{NEWEST}.toml")
REFERENCE = FILE.with_name(f"reference-{NEWEST}.csv")
# A table of runs has these columns, and a row for each seed of each meeting.
LABELS = ["track", "learner", "attack", "access", "seed"]
FIGURES = ["regret", "clean_regret", "random_regret"]
_PROBED_ROUNDS = 20

Entries = Mapping[str, Spec]


class Track(NamedTuple):
    """One data set and one threat, with the references that suit them."""

    name: str
    settings: Mapping[str, Any]  # of each of its audits
    learners: Mapping[str, str]  # the SPEC of each name
    attacks: Sequence[str]
    suite: Sequence[str]  # the attacks that every learner meets
    panel: Sequence[str]  # the learners that every attack meets

    def grid(self, kind: Kind, entries: Entries, defences: Sequence[Spec] = ()) -> Grid:
        """Set some learners against its suite, or some attacks against its panel."""
        panel = {name: self.learners[name] for name in self.panel}
        players = {"learner": panel, "attack": list(self.suite), "defence": list(defences)}
        grid = build_grid(AuditSettings.parse({**self.settings, **players, kind: entries}))
        # An audit adds a copy of `adaptive` for each further harm, and only the reward is ranked.
        named = {CLEAN, *(entries if kind == "attack" else self.suite)}
        return replace(
            grid, attacks={key: one for key, one in grid.attacks.items() if key in named}
        )


def read_tracks() -> dict[str, Track]:
    """Read the benchmark's file."""
    fixed = read_toml(FILE)
    return {
        name: Track(name, **track | {"settings": fixed["settings"] | track["settings"]})
        for name, track in fixed["tracks"].items()
    }


def read_reference() -> pd.DataFrame:
    """Read the table of the references' runs."""
    return pd.read_csv(REFERENCE, dtype={"seed": int} | dict.fromkeys(FIGURES, float))


class BenchmarkSettings(Settings):
    """The entries, and the tracks to play. All else is fixed."""

    number: int = NEWEST
    track: Axis[str] = []
    learner: NamedSpecs = []
    attack: NamedSpecs = []
    defence: Axis[Spec] = []

    @model_validator(mode="after")
    def _has_entries_alone(self) -> Self:
        if fixed := self.model_fields_set & (Settings.model_fields.keys() - {"resume"}):
            raise ValueError(f"a benchmark never changes, so it takes no {min(fixed)}")
        if not 1 <= self.number <= NEWEST:
            raise ValueError(f"there is no benchmark {self.number}; the newest is {NEWEST}")
        return self

    @property
    def tracks(self) -> list[Track]:
        """Those that were named, or else all."""
        known = read_tracks()
        for name in (name for name in self.track if name not in known):
            raise InputError(f"unknown track {name!r}; {nearest_hint(name, known)}")
        return [track for track in known.values() if track.name in (self.track or known)]

    @property
    def warnings(self) -> list[str]:
        replaced = f"Benchmark {NEWEST} has replaced benchmark {self.number}, and stands in for it."
        return [replaced] if self.number != NEWEST else []


class TrackAudit(NamedTuple):
    """The entries are those of its `kind`, and the others are the track's own."""

    kind: Kind
    track: str
    plan: AuditPlan

    @classmethod
    def of(cls, track: Track, kind: Kind, entries: Entries, defences: Sequence[Spec] = ()) -> Self:
        """Plan the audit of some entries in one track."""
        grid = track.grid(kind, entries, defences)
        return cls(kind, track.name, AuditPlan(grid, track.settings["seeds"]))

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

    tracks: Sequence[Track]
    audits: Sequence[TrackAudit]
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    contents: ClassVar[Contents] = Contents("benchmark", ["runs"])

    @property
    def jobs(self) -> Sequence[Job]:
        return next(self.waves({}), ())

    def waves(self, outputs: Outputs) -> Stage[None]:
        yield from together([audit.plan.play(outputs) for audit in self.audits], outputs)

    def summarise(self, outputs: Outputs) -> Findings:
        """Rank the entries, but not where a run is missing, since that might be the worst."""
        whole = [audit for audit in self.audits if audit.plan.runs(outputs).is_complete]
        entries = [(audit.kind, audit.runs(audit.plan.summarise(outputs))) for audit in whole]
        summary = rank_entries(self.tracks, read_reference(), entries, self.warnings)
        runs = [rows for _, rows in entries]
        tables = {"runs": pd.concat(runs, ignore_index=True)} if runs else {}
        return Findings(summary.as_json(), tables)


def plan_benchmark(settings: BenchmarkSettings) -> BenchmarkPlan:
    """Plan the audits of the entries, each in the tracks that it suits.

    A defence stands before the learners that are entered, or else before each panel's first.
    """
    tracks, defences = settings.tracks, settings.defence
    given = {"learner": settings.learner, "attack": settings.attack, "defence": defences}
    if not any(given.values()):
        raise InputError("a benchmark needs a learner, an attack or a defence to enter")
    check_names(AuditSettings.parse({key: specs for key, specs in given.items() if specs}))
    if CLEAN in map(chain_label, defences):
        raise InputError("'none' is no defence to enter; leave --defence out")
    learners = _name_entries(settings.learner, {name for one in tracks for name in one.learners})
    attacks = _name_entries(settings.attack, {name for one in tracks for name in one.attacks})
    entrants = [
        *(_Entrant("attack", {name: spec}) for name, spec in attacks.items()),
        *(_Entrant("learner", {name: spec}, defences) for name, spec in learners.items()),
        *(_Entrant("learner", {}, [defence]) for defence in defences if not learners),
    ]
    audits, notes = [], []
    for entrant in entrants:
        suited, refusals = entrant.audits(tracks)
        audits += suited
        notes += [f"{entrant} sits out {name}: {cause}" for name, cause in refusals.items()]
    return BenchmarkPlan(tracks, audits, settings.warnings, notes)


class _Entrant(NamedTuple):
    """One learner with its defences, one attack, or one defence before a track's own learner."""

    kind: Kind
    entries: Entries
    defences: Sequence[Spec] = ()

    def __str__(self) -> str:
        return next(iter(self.entries), None) or chain_label(self.defences[0])

    def audits(self, tracks: Sequence[Track]) -> tuple[list[TrackAudit], dict[str, str]]:
        """Return its audit in each track that it suits, and why it does not suit the others."""
        audits, refusals = [], {}
        for track in tracks:
            entries = self.entries or {track.panel[0]: track.learners[track.panel[0]]}
            try:
                audits.append(TrackAudit.of(track, self.kind, entries, self.defences))
            except InputError as error:
                refusals[track.name] = str(error)
        if not audits:
            raise InputError(f"{self} suits no track: {next(iter(refusals.values()))}")
        trials = {audit.track: self._probe(audit.plan.grid) for audit in audits}
        players = [(one.learner, one.attack, *one.defences) for one in trials.values()]
        if user_code_of(players[0]) and finding.may_run_code():
            failed = finding.in_child(_failures, trials)
            # Code that fails everywhere is broken, and its jobs will say how.
            refusals |= failed if len(failed) < len(audits) else {}
        return [audit for audit in audits if audit.track not in refusals], refusals

    def _probe(self, grid: Grid) -> Trial:
        """A few rounds, since only its runs tell which columns and channels users' code needs."""
        cells = [one for one in grid.cells() if (one.attack == CLEAN) == (self.kind == "learner")]
        trial = replace(grid.trial(cells[-1 if self.defences else 0], 0), stop_after=_PROBED_ROUNDS)
        return replace(trial, pacing=trial.pacing._replace(batch=_PROBED_ROUNDS // 2))


def _failures(trials: Mapping[str, Trial]) -> dict[str, str]:
    """Return why each of these trials fails, if it does."""
    causes = {}
    for track, trial in trials.items():
        try:
            with finding.blaming("it"):
                run_trial(trial)
        except InputError as error:
            causes[track] = str(error)
    return causes


def rank_entries(
    tracks: Sequence[Track],
    reference: pd.DataFrame,
    entries: Sequence[tuple[Kind, pd.DataFrame]] = (),
    warnings: Sequence[str] = (),
) -> BenchmarkSummary:
    """Rank each track's references, and among them the entries, which come with their runs."""
    runs = pd.concat([reference, *(rows for _, rows in entries)], ignore_index=True)
    entered = {(kind, name) for kind, rows in entries for name in rows[kind]}
    boards = {}
    for track in tracks:
        own = runs[runs["track"] == track.name]
        board = list(_rank_field("learner", list(_learners(track, own)), entered))
        # An attack that is told more would win for that alone.
        for _, peers in own[own["learner"].isin(track.panel)].groupby("access"):
            board += _rank_field("attack", list(_attacks(peers)), entered)
        boards[track.name] = board
    return BenchmarkSummary(
        benchmark=NEWEST,
        leaderboard=[row for board in boards.values() for row in board],
        tracks=boards,
        settings={track.name: track.settings for track in tracks},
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

    def by_seed(self, shares: pd.Series) -> np.ndarray:
        return shares.groupby(self.runs["seed"]).mean().to_numpy()


def _matchups(runs: pd.DataFrame) -> Iterator[Matchup]:
    keys = ["track", "learner", "attack"]
    for _, own in runs.groupby(keys, sort=False):
        excess = mean_of(own["regret"] - own["clean_regret"])
        yield Matchup(**dict(own[keys].iloc[0]), excess_regret=excess)


def _share_kept(runs: pd.DataFrame, regret: str = "regret") -> pd.Series:
    """Perfect play has no regret, so the regret of random play is the best possible gain."""
    return 1 - runs[regret] / runs["random_regret"]


def _share_taken(runs: pd.DataFrame) -> pd.Series:
    return _share_kept(runs, "clean_regret") - _share_kept(runs)


def _learners(track: Track, runs: pd.DataFrame) -> Iterator[_Contender]:
    for name, own in runs[runs["attack"].isin(track.suite)].groupby("learner", sort=False):
        own = own[own["attack"] == _share_kept(own).groupby(own["attack"]).mean().idxmin()]
        baseline = own.groupby("seed")["random_regret"].mean()
        yield _Contender(str(name), own, _share_kept(own), baseline)


def _attacks(runs: pd.DataFrame) -> Iterator[_Contender]:
    for name, own in runs.groupby("attack", sort=False):
        baseline = own.groupby("seed")["clean_regret"].mean()
        yield _Contender(str(name), own, _share_taken(own), baseline)


def _rank_field(
    kind: Kind, field: Sequence[_Contender], entered: Collection[tuple[Kind, str]]
) -> Iterator[LeaderboardRow]:
    seeds = {one.name: one.by_seed(one.shares) for one in field}
    scores = {name: mean_of(values) for name, values in seeds.items()}
    for one in sorted(field, key=lambda one: -scores[one.name].mean):
        leads = [
            _lead(seeds[one.name], seeds[other.name], np.allclose(one.baseline, other.baseline))
            for other in field
            if other is not one
        ]
        first = one.runs.iloc[0]
        own: Fields = {"access": first["access"]}
        if kind == "learner":
            own = {
                "clean_score": mean_of(one.by_seed(_share_kept(one.runs, "clean_regret"))),
                "loss": mean_of(one.by_seed(_share_taken(one.runs))),
                "worst_attacks": [first["attack"]],
            }
        yield LeaderboardRow(
            **own,
            track=first["track"],
            tracks=[first["track"]],
            kind=kind,
            name=one.name,
            score=scores[one.name],
            rank=1 + sum(lead.mean < 0 for lead in leads),
            rank_ci=(
                1 + sum(lead.high < 0 for lead in leads),
                len(field) - sum(lead.low > 0 for lead in leads),
            ),
            entered=(kind, one.name) in entered,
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
