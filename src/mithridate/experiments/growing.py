"""Studies that grow: by seeds until their question is decided, or to confirm a pass."""

from collections.abc import Callable, Mapping, Sequence

from mithridate.experiments.jobs import Arrays, Findings, Job, Study
from mithridate.verdict.summaries import typed
from mithridate.verdict.summaries.common import Summary


class GrowingStudy:
    """Each of `sizes` is the same study with more seeds. It stops at the first that is decided."""

    def __init__(self, sizes: Sequence[Study], is_decided: Callable[[Summary], bool]) -> None:
        self._is_decided = is_decided
        self._study, *self._larger = sizes
        self.jobs, self.notes = self._study.jobs, self._study.notes
        self.contents = self._study.contents

    def more_jobs(self, outputs: Mapping[str, Arrays]) -> Sequence[Job]:
        if self._larger and not self._is_decided(typed(self._study.summarise(outputs).summary)):
            self._study = self._larger.pop(0)
            return self._study.jobs
        self._larger = []
        return self._study.more_jobs(outputs)

    def summarise(self, outputs: Mapping[str, Arrays]) -> Findings:
        return self._study.summarise(outputs)


class ConfirmedStudy:
    """A quick study is enough to fail. If it passes, a stricter one takes its place."""

    def __init__(self, quick: Study, stricter: Study, note: str) -> None:
        self._study, self._stricter = quick, stricter
        self.jobs, self.notes, self.contents = quick.jobs, [*quick.notes, note], quick.contents

    def more_jobs(self, outputs: Mapping[str, Arrays]) -> Sequence[Job]:
        if (more := self._study.more_jobs(outputs)) or self._study is self._stricter:
            return more
        gate = typed(self._study.summarise(outputs).summary).gate
        if not (gate and gate.status == "pass"):
            return []
        self._study = self._stricter
        return self._study.jobs

    def summarise(self, outputs: Mapping[str, Arrays]) -> Findings:
        return self._study.summarise(outputs)


def growing(
    sizes: Sequence[Study], is_decided: Callable[[Summary], bool] = lambda found: found.is_decided
) -> Study:
    return GrowingStudy(sizes, is_decided) if len(sizes) > 1 else sizes[0]
