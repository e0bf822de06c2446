"""The report of a benchmark: a leaderboard for each track."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from mithridate.report.charts import CONTROL_COLOUR, colour, escape_label, panels
from mithridate.report.page import Chart, Finding, Page, Section, TextTable
from mithridate.verdict.summaries.studies import BenchmarkSummary, Kind, LeaderboardRow

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Board = Sequence[LeaderboardRow]  # of one kind, in one track

_MEANINGS: dict[Kind, str] = {
    "learner": "A learner's score is the share of the best possible gain over random play that it "
    "keeps under the worst attack. Its loss is what that attack takes from its clean score.",
    "attack": "An attack's score is the share of the best possible gain that it takes from the "
    "panel of learners.",
}


def benchmark_page(summary: BenchmarkSummary) -> Page:
    """Build the report of a benchmark. With entries, it has only the boards that hold one."""
    boards: dict[tuple[str, Kind], list[LeaderboardRow]] = {}
    for row in summary.rows:
        boards.setdefault((row.track, row.kind), []).append(row)
    entered = {key: one for key, one in boards.items() if any(row.entered for row in one)}
    shown = entered or boards
    sections = [
        Section(f"The {kind}s of {track}", [leaderboard_table(board)], printed=True)
        for (track, kind), board in shown.items()
    ]
    kinds = {kind: [one for key, one in shown.items() if key[1] == kind] for _, kind in shown}
    charts = [Chart(_MEANINGS[kind], partial(_draw_scores, some)) for kind, some in kinds.items()]
    ranks = [_sentence(row, one) for one in entered.values() for row in one if row.entered]
    meanings = [*map(_MEANINGS.__getitem__, kinds), "Brackets hold 95% intervals."]
    return Page(
        f"Benchmark {summary.benchmark}",
        Finding([*ranks, " ".join(meanings)]),
        TextTable([], []),
        [*sections, Section("Scores", charts)],
    )


def leaderboard_table(board: Board) -> TextTable:
    """Tabulate the learners or the attacks of one track."""
    rows = []
    for row in board:
        rank = "{} [{}, {}]".format(row.rank, *row.rank_ci)
        names = [rank, f"> {row.name}" if row.entered else row.name]
        if row.kind == "attack":
            rows.append([*names, row.access or "", f"{row.score:.1%}"])
        else:
            shares = (f"{one:.1%}" for one in (row.score, row.clean_score, row.loss))
            rows.append([*names, ", ".join(dict.fromkeys(row.worst_attacks or ())), *shares])
    columns = ["learner", "worst attack", "score", "clean score", "loss"]
    if board[0].kind == "attack":
        columns = ["attack", "access", "score"]
    return TextTable(["rank", *columns], rows, labels=3)


def _sentence(row: LeaderboardRow, board: Board) -> str:
    best, worst = row.rank_ci
    peers = max(one.rank_ci[1] for one in board if one.access == row.access)
    among = f" among those whose access is {row.access}" if row.access else ""
    doubt = "" if best == worst else f" Its seeds allow any rank from {best} to {worst}."
    return (
        f"In {row.track}, the {row.kind} {row.name} scores {row.score:.1%}, and has rank "
        f"{row.rank} of {peers}{among}.{doubt}"
    )


def _draw_scores(boards: Sequence[Board]) -> "Figure":
    height = 1 + 0.22 * max(map(len, boards))
    figure, axes = panels([board[0].track for board in boards], height=height, share_y=False)
    for panel, board in zip(axes, boards, strict=True):
        for at, row in enumerate(board):
            shade, score = colour(1) if row.entered else CONTROL_COLOUR, row.score.times(100)
            panel.errorbar(score.mean, -at, xerr=score.high - score.mean, fmt="o", color=shade)
        panel.set_yticks(range(0, -len(board), -1), [escape_label(row.name) for row in board])
        panel.set_xlabel("score, in per cent")
    return figure
