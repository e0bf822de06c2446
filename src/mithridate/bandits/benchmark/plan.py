"""Entries in a benchmark as jobs: in each track, an ordinary audit against that track's panel."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import pandas as pd

from mithridate.bandits.attacks import SUITES
from mithridate.bandits.audit import specs
from mithridate.bandits.audit.grid import lay_out
from mithridate.bandits.audit.plan import AuditPlan
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.benchmark.definition import FIGURES, LABELS, Benchmark
from mithridate.bandits.benchmark.ranking import ranked
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.play import channels_held
from mithridate.bandits.worlds import open_world
from mithridate.core.access import CHANNELS
from mithridate.core.errors import InputError
from mithridate.experiments.jobs import Contents, Findings, Job, Outputs, Stage, together
from mithridate.plugins import finding
from mithridate.plugins.code import UserCode
from mithridate.plugins.names import Named, spec_label
from mithridate.verdict.summaries.bandits import CLEAN
from mithridate.verdict.summaries.benchmark import Kind
from mithridate.verdict.summaries.common import candidate_name

Entries = Mapping[str, specs.Spec]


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
    defences: Sequence[specs.Spec],
) -> BenchmarkPlan:
    """A defence stands before the learners that are entered, or else before the panel's first."""
    if CLEAN in map(specs.chain_label, defences):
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
    benchmark: Benchmark, learners: Entries, defences: Sequence[specs.Spec] = ()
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
    defences: Sequence[specs.Spec] = (),
) -> AuditPlan:
    channels, history, _ = benchmark.tracks[track]
    players = {"learner": learners, "attack": attacks, "defence": list(defences)}
    given = {**benchmark.settings, "channel": channels, "history": history, **players}
    return AuditPlan(lay_out(AuditSettings.parse(given)), benchmark.settings["seeds"])


def _channels(benchmark: Benchmark, spec: specs.Spec) -> Collection[str]:
    *_, attack = specs.attacks([Named(None, spec)], {}, paper=False).values()
    if isinstance(attack, UserCode):
        return finding.in_child(_users_channels, attack, benchmark.settings["data"])
    return [attack.channel] if attack.channel else CHANNELS


def _users_channels(code: UserCode, data: str) -> Collection[str]:
    """Only the object that a factory makes tells which methods it has."""
    trial = Trial(open_world(data), LEARNERS["linucb"], 1, 0, code)
    with finding.blamed_on(f"the attack {code.factory}"):
        return channels_held(trial)
