"""What is known of an audit's outcome before any job has run."""

from collections.abc import Iterator

from mithridate.bandits.audit.analysis.control import LATEST_ONSET
from mithridate.bandits.audit.analysis.evidence import LONGER, starter_objection
from mithridate.bandits.audit.analysis.runs import Scope
from mithridate.bandits.audit.analysis.trust import log_objection
from mithridate.bandits.audit.grid import Grid
from mithridate.bandits.model.requests import Pacing
from mithridate.verdict.evidence import Lacking
from mithridate.verdict.summaries.bandits import CLEAN
from mithridate.verdict.wording import listed


def certain_voids(grid: Grid, scope: Scope) -> dict[str, Lacking]:
    """By data set, why its audit would be void whatever the runs showed."""
    voids = {}
    for data, setup in grid.setups.items():
        facts = scope.data[data]
        if objection := log_objection(data, facts.log, facts.warnings):
            voids[data] = objection
        elif (first := _first_effect(grid, data)) >= (rounds := setup.lengths[-1]):
            reason = (
                f"No poison could reach {listed(grid.learners)} before its last choice: the first "
                f"would arrive after {first:,} rounds, and a run of {data} has {rounds:,}."
            )
            voids[data] = Lacking("void", reason, LONGER)
    return voids


def forewarnings(grid: Grid, scope: Scope) -> Iterator[str]:
    """Say why no gate would pass this audit. It is still worth running, since it may fail."""
    settings = grid.settings
    for learner in scope.starters:
        yield starter_objection(learner).reason
    if not settings.fail_over:
        return
    for data, setup in grid.setups.items():
        if (first := _first_effect(grid, data)) > LATEST_ONSET * (rounds := setup.lengths[0]):
            yield (
                f"This audit cannot pass: poison first reaches the learner after {first:,} of "
                f"{rounds:,} rounds. {LONGER}"
            )
        yield from (f"This audit cannot pass. {text}" for text in scope.data[data].warnings)
    for goal in (goal for goal in settings.goals if goal not in scope.policy.limits):
        yield f"This audit cannot pass: the attacker's goal is {goal}, which has no limit."
    if settings.seeds == 1:
        yield "This audit cannot pass: one seed gives no interval."


def _first_effect(grid: Grid, data: str) -> int:
    """The first round whose choice any attack could change. With no attack, nothing is late."""
    settings, channels = grid.settings, grid.possible_channels(data)
    if list(grid.attacks) == [CLEAN]:
        return 0
    if "contexts" in channels:
        return settings.window[0]
    pacing = Pacing(settings.delay, settings.batch)
    # With no wait, a fake is learned from before the round that it precedes.
    is_instant = pacing.is_immediate and list(channels) != ["rewards"]
    return settings.window[0] if is_instant else pacing.arrival(settings.window[0])
