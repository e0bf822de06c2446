"""What a rule remembers: tables of bounded size, which hold only plain, immutable values."""

from collections.abc import Hashable
from typing import Any


class Table(dict[Hashable, Any]):
    """Holds at most `size` keys, and forgets first those that were not asked for lately.

    The keys are in two generations. When the younger is full, it replaces the older.
    """

    def __init__(self, size: int = 2, default: Any = None) -> None:
        self.size, self.default = size, default
        self.older: dict[Hashable, Any] = {}

    def __missing__(self, key: Hashable) -> Any:
        value = self.older.pop(key, self.default)
        if 2 * len(self) + 2 > self.size:
            self.older = dict(self)
            self.clear()
        self[key] = value
        return value

    def as_lists(self) -> list[list[tuple[Hashable, Any]]]:
        return [list(self.older.items()), list(self.items())]

    def restore(self, generations: list[list[Any]]) -> None:
        """Take back what `as_lists` gave, after JSON has turned its tuples into lists."""
        older, younger = _as_tuples(generations)
        self.older.update(older)
        self.update(younger)


Memory = dict[str, Table]


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
