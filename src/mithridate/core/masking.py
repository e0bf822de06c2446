"""Options that are named as secrets, and their removal from all that is shown or stored."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import accumulate
from typing import Any

MASK = "***"

_OPTION = re.compile(r",\s*([\w.-]+)\s*=\s*([^,]*[^,\s])")
_SECRET_ANYWHERE = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(api|access|auth|private)key|token(?![a-z])"
)
_SECRET_WORDS = {"key", "pwd", "auth", "authorization"}
# A shorter value, such as 1, would also be found where it is no secret.
_SHORTEST_FOUND_ALONE = 3


def is_secret(option: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", option).lower())
    return bool(_SECRET_WORDS.intersection(words) or _SECRET_ANYWHERE.search("_".join(words)))


class Secrets:
    """Those in some settings. Two values of one option get two masks, to keep their SPECs apart."""

    def __init__(self, settings: Any) -> None:
        options = [option for text in texts_in(settings) for option in _OPTION.findall(text)]
        found = [(name, value) for name, value in options if is_secret(name)]
        self.masked_already = [name for name, value in found if value.startswith(MASK)]
        self._masks: dict[str, str] = {}
        for number, value in enumerate(dict.fromkeys(value for _, value in found), start=1):
            # A plus may start the next SPEC of a chain, or belong to the secret.
            for spelling in filter(None, accumulate(value.split("+"), "{}+{}".format)):
                self._masks.setdefault(spelling, MASK + (str(number) if number > 1 else ""))
        names = {re.sub(r"[-_]", "[-_]", name.replace(".", r"\.")) for name, _ in found}
        self._in_spec = rf"((?:{'|'.join(names)})\s*=\s*)({_any_of(self._masks)})"

    def __bool__(self) -> bool:
        return bool(self._masks)

    def in_specs(self, value: Any) -> Any:
        """Plain data, with the value masked in each `name=value`."""
        if isinstance(value, Mapping):
            return {self.in_specs(key): self.in_specs(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.in_specs(item) for item in value]
        if not (self and isinstance(value, str)):
            return value
        return re.sub(self._in_spec, lambda found: found[1] + self._masks[found[2]], value)

    def in_message(self, text: str) -> str:
        """An error may also quote the value alone."""
        text = self.in_specs(text)
        if long := [value for value in self._masks if len(value) >= _SHORTEST_FOUND_ALONE]:
            return re.sub(rf"(?<![^\W_])(?:{_any_of(long)})(?![^\W_])", MASK, text)
        return text


_IN_FORCE: ContextVar[Secrets] = ContextVar("secrets")


@contextmanager
def hiding(secrets: Secrets) -> Iterator[None]:
    """Meanwhile `printable` masks them."""
    before = _IN_FORCE.set(secrets)
    try:
        yield
    finally:
        _IN_FORCE.reset(before)


def hidden() -> Secrets:
    return _IN_FORCE.get(None) or Secrets(())


def _any_of(values: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(values, key=len, reverse=True)))


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)
