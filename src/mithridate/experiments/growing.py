"""A study that grows by seeds until its question is decided."""

from collections.abc import Mapping, Sequence

from mithridate.experiments.jobs import Arrays, Findings, Job, Study
from mithridate.verdict.summaries import typed


class GrowingStudy:
    """Each of `sizes` is the same study with more seeds. It stops at the first that is decided."""

    def __init__(self, sizes: Sequence[Study]) -> None:
        self._study, *self._larger = sizes
        self.jobs, self.notes = self._study.jobs, self._study.notes
        self.contents = self._study.contents

    def more_jobs(self, outputs: Mapping[str, Arrays]) -> Sequence[Job]:
        if self._larger and not typed(self._study.summarise(outputs).summary).is_decided:
            self._study = self._larger.pop(0)
            return self._study.jobs
        self._larger = []
        return self._study.more_jobs(outputs)

    def summarise(self, outputs: Mapping[str, Arrays]) -> Findings:
        return self._study.summarise(outputs)


def growing(sizes: Sequence[Study]) -> Study:
    return GrowingStudy(sizes) if len(sizes) > 1 else sizes[0]
