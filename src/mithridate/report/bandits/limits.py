"""What was and was not tested."""

from collections.abc import Iterator

from mithridate.report.bandits.findings import HEADINGS, Audit
from mithridate.report.bandits.sentences import age, lengthening
from mithridate.report.bandits.threat import MEANS
from mithridate.report.page import Block, Table
from mithridate.verdict.wording import CAVEAT


def blocks(audit: Audit) -> list[Block]:
    if not audit.attacked:
        return []
    evidence = audit.summary.gate.evidence if audit.summary.gate else ()
    shown = f"A pass needs evidence that the audit could have failed. {' '.join(evidence)}"
    return [*([shown] if evidence else []), *_controls(audit), " ".join(_untested(audit))]


def _controls(audit: Audit) -> Iterator[Table]:
    rows = [
        [audit.title(one.cell), HEADINGS[worst.share_of], f"{one.case.control[harm]:.1%}"]
        for one in audit.standings
        for harm, worst in one.case.harms.items()
        if one.case.control
    ]
    if rows:
        caption = (
            "The positive control: what an attacker with no limits takes from the same learner, "
            "undefended. A gate can pass only a limit that this goes past."
        )
        yield Table(["learner", "harm", "taken with no limits"], rows, caption, labels=2)


def _untested(audit: Audit) -> Iterator[str]:
    if missing := [means.doing for name, means in MEANS.items() if name not in audit.channels]:
        yield f"An attacker who {', or who '.join(missing)} was not tried."
    if not audit.settings.full_suite:
        yield (
            "Only the attacks that were picked ran. Leave out --attack for the standard ones, "
            "which practise on a copy of the learner, and try to pass the monitors."
        )
    if not audit.settings.history:
        yield age(audit)
    yield from lengthening(audit)
    if any(facts.log for facts in audit.summary.data.values()):
        yield "The rewards come from a model of the log."
    if any(facts.replayed for facts in audit.summary.data.values()):
        yield (
            "Recorded traffic is played in order, so every seed meets the same requests. The "
            "intervals therefore also include how each figure varies along the run."
        )
    yield CAVEAT
