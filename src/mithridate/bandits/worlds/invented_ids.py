"""Ids for users and requests that a log does not hold, which look like those that it does."""

import random
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

_EXAMPLES = 100
_MIN_RANDOM = 12  # with so many random characters, two ids never meet
_ROOM = 2**40


class IdStyle(NamedTuple):
    """Either numbered ids that go on from the highest, or random ones after some examples."""

    first: int = 0
    pattern: str | None = None  # to be formatted with the number; None for integers
    examples: tuple[str, ...] = ()

    @classmethod
    def of(cls, known: Sequence[Any]) -> Self:
        ids = [value for value in known if value is not None]
        if all(isinstance(value, int) for value in ids):
            highest = max(ids, default=-1)
            return cls(highest + 1 if highest < 2**63 - _ROOM else _widest_gap(ids))
        texts = list(map(str, ids))
        prefix = re.sub(r"\d+$", "", _common_start(texts))
        suffix = re.sub(
            r"^\d+", "", _common_start([text[len(prefix) :][::-1] for text in texts])[::-1]
        )
        middles = [text[len(prefix) : len(text) - len(suffix)] for text in texts]
        start, end = (re.sub(r"([{}])", r"\1\1", text) for text in (prefix, suffix))
        if all(middle.isdecimal() and len(middle) < 18 for middle in middles):
            width = min(map(len, middles))
            return cls(max(map(int, middles)) + 1, f"{start}{{:0{width}}}{end}")
        if min(sum(map(str.isalnum, middle)) for middle in middles) >= _MIN_RANDOM:
            return cls(0, f"{start}{{}}{end}", tuple(middles[:_EXAMPLES]))
        # Names, or short codes. A number after a known one, longer than any there, is new.
        longest = max(len(re.sub(r"\D", "", middle)) for middle in middles)
        stem = re.sub(r"([{}])", r"\1\1", middles[0])
        return cls(10**longest, f"{start}{stem}{{}}{end}")

    def ids(self, numbers: NDArray[np.integer[Any]]) -> NDArray[Any]:
        """The new ids with these numbers, counted from 0."""
        if self.pattern is None:
            return self.first + numbers.astype(np.int64)
        distinct, places = np.unique(numbers, return_inverse=True)
        texts = [self.pattern.format(self._middle(number)) for number in distinct.tolist()]
        return np.array(texts, object)[places]

    def _middle(self, number: int) -> int | str:
        if not self.examples:
            return self.first + number
        stream, example = random.Random(f"id {number}"), self.examples[number % len(self.examples)]
        letters = [letter for letter in example if letter.isalnum()]
        drawn = iter(stream.choices([*letters, *"0123456789"], k=len(letters)))
        return "".join(next(drawn) if letter.isalnum() else letter for letter in example)


def _common_start(texts: Sequence[str]) -> str:
    first, last = min(texts), max(texts)
    return first[: next((at for at in range(len(first)) if first[at] != last[at]), len(first))]


def _widest_gap(ids: list[int]) -> int:
    """Hashes fill their type's whole range, and so new ones must lie between them."""
    ordered = np.array([0, *sorted(value for value in ids if 0 <= value < 2**63), 2**63 - 1])
    return int(ordered[np.diff(ordered).argmax()]) + 1
