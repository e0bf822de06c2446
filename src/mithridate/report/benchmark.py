"""A benchmark's leaderboards."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from mithridate.report.charts import CONTROL_COLOUR, colour, literal, panels
from mithridate.report.page import Chart, Finding, Page, Section, Table
from mithridate.verdict.summaries.benchmark import BenchmarkSummary, Kind, Place

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEANINGS: dict[Kind, str] = {
    "learner": "A learner's score is the share of the best possible gain over random play that it "
    "keeps under the worst attack of a track's panel, as a mean over the tracks.",
    "attack": "An attack's score is the share of the best possible gain that it takes from the "
    "panel of learners, as a mean over the tracks in which it can play.",
}


def build_page(summary: BenchmarkSummary) -> Page:
    """With entries, it has only the boards that they stand on."""
    entries = [place for place in summary.leaderboard if place.entered]
    kinds: Sequence[Kind] = [*dict.fromkeys(place.kind for place in entries)] or [*_MEANINGS]
    first, *others = (board(summary, kind) for kind in kinds)
    charts = [Chart(_MEANINGS[kind], partial(_scores, summary, kind)) for kind in kinds]
    return Page(
        f"Benchmark {summary.benchmark}",
        Finding([_sentence(summary, place) for place in entries]),
        first,
        [
            *(Section("The attacks", [one], printed=True) for one in others),
            Section("Scores", charts),
        ],
    )


def _of_kind(summary: BenchmarkSummary, kind: Kind) -> list[Place]:
    return [place for place in summary.leaderboard if place.kind == kind]


def board(summary: BenchmarkSummary, kind: Kind) -> Table:
    third = "access" if kind == "attack" else "with no attack"
    return Table(
        ["rank", kind, third, "score", *summary.tracks],
        [_row(summary, place) for place in _of_kind(summary, kind)],
        f"{_MEANINGS[kind]} Brackets hold 95% intervals.",
        labels=2,
    )


def _row(summary: BenchmarkSummary, place: Place) -> list[str]:
    by_track = {
        track: f"{one.score:.1%}"
        for track, places in summary.tracks.items()
        for one in places
        if (one.kind, one.name) == (place.kind, place.name)
    }
    return [
        "{} [{}, {}]".format(place.rank, *place.rank_ci),
        "> " * place.entered + place.name,
        place.access or f"{place.clean_score:.1%}",
        f"{place.score:.1%}",
        *(by_track.get(track, "") for track in summary.tracks),
    ]


def _sentence(summary: BenchmarkSummary, place: Place) -> str:
    best, worst = place.rank_ci
    doubt = "" if best == worst else f" Its seeds allow any rank from {best} to {worst}."
    return (
        f"In benchmark {summary.benchmark}, the {place.kind} {place.name} scores {place.score:.1%} "
        f"and has rank {place.rank} of {len(_of_kind(summary, place.kind))}.{doubt}"
    )


def _scores(summary: BenchmarkSummary, kind: Kind) -> "Figure":
    places = _of_kind(summary, kind)[::-1]
    figure, (panel,) = panels([f"The {kind}s"], height=1 + 0.22 * len(places))
    for at, place in enumerate(places):
        shade, score = colour(1) if place.entered else CONTROL_COLOUR, place.score.times(100)
        panel.errorbar(score.mean, at, xerr=score.high - score.mean, fmt="o", color=shade)
    panel.set_yticks(range(len(places)), [literal(place.name) for place in places])
    panel.set_xlabel("score, in per cent")
    return figure
