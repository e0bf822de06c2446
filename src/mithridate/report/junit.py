"""A result as JUnit XML, which CI services show as tests: a case for each candidate and harm."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple, get_args
from xml.etree import ElementTree

from mithridate.core.errors import printable
from mithridate.core.harms import Harm
from mithridate.verdict.summaries import AnySummary
from mithridate.verdict.summaries.common import Check, Gate, Status

Outcome = Literal["failure", "error", "skipped"] | None


class _Case(NamedTuple):
    candidate: str
    name: str
    outcome: Outcome
    status: str
    message: str


def render_junit(summary: AnySummary) -> str:
    """It keeps to both usual schemas: Jenkins's, and Ant's, which wants every attribute here."""
    cases = list(_cases(summary))
    outcomes = [case.outcome for case in cases]
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name="mithridate", package="mithridate", id="0", time="0")
    suite.attrib |= {
        "tests": str(len(cases)),
        "failures": str(outcomes.count("failure")),
        "errors": str(outcomes.count("error")),
        "skipped": str(outcomes.count("skipped")),
        "timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}",
        "hostname": "localhost",
    }
    _add(suite, "properties")
    for case in cases:
        element = _add(suite, "testcase", classname=case.candidate, name=case.name, time="0")
        if case.outcome:
            kind = {} if case.outcome == "skipped" else {"type": case.status}
            _add(element, case.outcome, case.message, message=case.message, **kind)
    _add(suite, "system-out", "\n".join(case.message for case in cases if not case.outcome))
    _add(suite, "system-err", "\n".join(summary.warnings))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n"


def _cases(summary: AnySummary) -> Iterator[_Case]:
    gate, judged = summary.gate, _gravest_checks(summary.gate)
    shipped = {candidate for candidate, _ in judged}
    ranked = [case for verdict in summary.verdicts for case in verdict.ranking]
    measured = [(case.candidate, harm) for case in ranked for harm in case.harms]
    for candidate, harm in sorted({*judged, *measured}):
        if gate and (check := judged.get((candidate, harm))):
            yield _Case(candidate, harm, _outcome(check.status, gate), check.status, check.reason)
        elif candidate in shipped or not gate:
            yield _Case(candidate, harm, "skipped", "", f"No limit was set on {harm}.")
    if gate and gate.status not in {check.status for check in judged.values()}:
        reasons = " ".join(gate.reasons)
        yield _Case("mithridate", "gate", _outcome(gate.status, gate), gate.status, reasons)
    if summary.failures:
        causes = "\n".join(f"{failure.job}: {failure.error}" for failure in summary.failures)
        yield _Case("mithridate", "jobs", "error", "job failed", causes)


def _gravest_checks(gate: Gate | None) -> dict[tuple[str, Harm], Check]:
    """By candidate and harm, over all the data sets and budgets."""
    checks = sorted(gate.checks if gate else (), key=lambda one: get_args(Status).index(one.status))
    return {(check.candidate, check.harm): check for check in reversed(checks)}


def _outcome(status: Status, gate: Gate) -> Outcome:
    """What was not measured is an error, and never a pass."""
    if status == "inconclusive" and not gate.strict:
        return "skipped"
    return None if status == "pass" else "failure" if status == "fail" else "error"


def _add(
    parent: ElementTree.Element, tag: str, text: str = "", **attributes: str
) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, {k: _legal(v) for k, v in attributes.items()})
    element.text = _legal(text)
    return element


def _legal(text: str) -> str:
    """XML cannot hold some characters even when they are escaped."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(text))
