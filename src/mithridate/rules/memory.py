"""What a rule remembers: tables of bounded size, which hold only plain, immutable values."""

from collections.abc import Hashable
from copy import copy
from typing import Any, Self

from pydantic import TypeAdapter

Id = int | str | None


class Table(dict[Hashable, Any]):
    """Holds at most `size` keys, and forgets first those that were not asked for lately.

    The keys are in two generations. When the younger is full, it replaces the older.

    Args:
        kind: The type of its values, against which a saved state is checked.
    """

    def __init__(self, kind: Any, default: Any, size: int = 2) -> None:
        self.kind, self.default, self.size = kind, default, size
        self.older: dict[Hashable, Any] = {}

    def __missing__(self, key: Hashable) -> Any:
        value = self.older.pop(key, self.default)
        if 2 * len(self) + 2 > self.size:
            self.older = dict(self)
            self.clear()
        self[key] = value
        return value

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Keys and values are immutable, so a copy shares them."""
        table = type(self)(self.kind, self.default, self.size)
        table.update(self)
        table.older = copy(self.older)
        return table

    def as_lists(self) -> list[list[tuple[Hashable, Any]]]:
        return [list(self.older.items()), list(self.items())]

    def restore(self, generations: Any) -> None:
        """Take back what `as_lists` gave, after JSON has turned its tuples into lists."""
        generation = list[tuple[Id | tuple[Id, ...], self.kind]]  # type: ignore[name-defined]
        older, younger = TypeAdapter(tuple[generation, generation]).validate_python(generations)
        if len(older) + len(younger) > self.size:
            raise ValueError("a table holds more keys than it has room for")
        self.older.update(older)
        self.update(younger)


Memory = dict[str, Table]
