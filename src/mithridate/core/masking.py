"""The credentials in settings, and their removal from all that is shown or stored."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import unquote

MASK = "***"

_OPTION = re.compile(r",\s*([\w.-]+)\s*=\s*([^,]*[^,\s])")
_SECRET_ANYWHERE = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(api|access|auth|private)key|token(?![a-z])"
)
_SECRET_WORDS = {"key", "pwd", "auth", "authorization"}
# These also name parameters, as in `sig=0.5` and `two_pass=true`.
_AMBIGUOUS_WORDS = {"pass", "pw", "sig", "signature", "sas", "jwt", "bearer", "cookie"}
_PARAMETER = re.compile(r"[-+]?[\d.]{1,5}(e[-+]?\d+)?|true|false", re.IGNORECASE)
# A shorter value, such as 1, would also be found where it is no secret.
_MIN_LENGTH_ALONE = 3

_QUOTED = r"""'[^']+'|"[^"]+"|\{[^}]+\}"""
_IN_PASSWORD = r"(?:(?!://|,\s*[\w.-]+\s*=).)"  # it ends before the next URL or option
# Credentials inside a value. Where a pattern has a `name`, that must be a secret's.
_EMBEDDED = [
    re.compile(pattern)
    for pattern in (
        # scheme://user:PASSWORD@host, but not scheme://host:port/path@version
        rf"://[^\s:/,]*:(?!\d{{1,5}}[/?])(?P<secret>{_IN_PASSWORD}+)@",
        # https://TOKEN@host
        r"https?://(?P<secret>[^\s:/@,]+):?@",
        # user:PASSWORD@host with no scheme, and Oracle's user/PASSWORD@host
        r"=[\w.-]+:(?!//)(?P<secret>[^\s,]+)@",
        r"oracle:\w+:\w+/(?P<secret>[^\s,]+)@",
        # A URL's query, and the connection strings of libpq, ODBC and Azure
        rf"(?<=[?&#;=\s])(?P<name>[\w.-]+)\s*=\s*(?=(?P<secret>{_QUOTED}|[^\s&;,]+))",
        # Headers and JSON
        rf"""(?<=[=;{{,\s])["']?(?P<name>[\w-]+)["']?:\s*(?=(?P<secret>{_QUOTED}|[^;,}}]+))""",
        r"\b(?:Bearer|Basic) (?P<secret>[\w.~+/*-]{3,}=*)(?=$|[,;'\"])",
        # A command's flags
        r"\s--(?P<name>[\w-]+) +(?P<secret>[^\s,]+)",
        # Tokens that their issuers give a prefix
        r"(?<![\w-])(?P<secret>(?:sk-|sk_live_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|hf_|AKIA|AIza"
        r"|eyJ)(?=[\w-]*[A-Z\d])[\w-]{16,}(?:\.[\w-]{8,})*)",
    )
]


class Secrets:
    """The credentials in some settings. Two values get two masks, to keep their SPECs apart."""

    def __init__(self, settings: object) -> None:
        found = [secret for text in iter_strings(settings) for secret in _find_secrets(text)]
        self.already_masked = [one.option for one in found if one.value.startswith(MASK)]
        values = list(dict.fromkeys(one.value for one in found))
        self._masks: dict[_Secret, str] = {}
        for secret in found:
            number = values.index(secret.value) + 1
            mask = MASK if number == 1 else f"{MASK}{number}"
            # A plus may start the next SPEC of a chain, or belong to the secret.
            for spelling in filter(None, accumulate(secret.value.split("+"), "{}+{}".format)):
                self._masks.setdefault(secret._replace(value=spelling), mask)
        self._longest_first = sorted(self._masks, key=lambda one: len(one.value), reverse=True)

    def __bool__(self) -> bool:
        return bool(self._masks)

    def mask(self, value: Any) -> Any:
        """Return plain data with each secret masked where it stands as in the settings."""
        if isinstance(value, Mapping):
            return {self.mask(key): self.mask(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.mask(item) for item in value]
        if isinstance(value, str):
            for secret in self._longest_first:
                pattern = f"({secret.before}){re.escape(secret.value)}(?={secret.after})"
                value = re.sub(pattern, rf"\g<1>{self._masks[secret]}", value)
        return value

    def mask_message(self, text: str) -> str:
        """Mask a message, which may also quote a secret alone: decoded, or cut at a comma."""
        text = self.mask(text)
        values = {piece.strip("'\"{}") for one in self._masks for piece in one.value.split(",")}
        values |= {unquote(value) for value in values}
        if long := [value for value in values if len(value) >= _MIN_LENGTH_ALONE]:
            return re.sub(rf"(?<![^\W_])(?:{_any_of(long)})(?![^\W_])", MASK, text)
        return text


def is_secret(name: str, value: str = "") -> bool:
    """Tell whether a name says that its value is a key, a token, a secret or a password."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if _SECRET_WORDS.intersection(words) or _SECRET_ANYWHERE.search("_".join(words)):
        return True
    return bool(_AMBIGUOUS_WORDS.intersection(words)) and not _PARAMETER.fullmatch(value)


@contextmanager
def using_secrets(secrets: Secrets) -> Iterator[None]:
    """Make these the secrets that `printable` and `active_secrets` go by, for a while."""
    before = _ACTIVE.set(secrets)
    try:
        yield
    finally:
        _ACTIVE.reset(before)


def active_secrets() -> Secrets:
    """Return the secrets of the running command."""
    return _ACTIVE.get(None) or Secrets(())


def iter_strings(value: object) -> Iterator[str]:
    """Yield every string in nested lists and mappings."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from iter_strings(item)


class _Secret(NamedTuple):
    option: str  # that holds it
    before: str  # a pattern for the text that leads up to it
    value: str
    after: str = ""


def _find_secrets(text: str) -> Iterator[_Secret]:
    options = list(_OPTION.finditer(text))
    for name, value in (option.groups() for option in options):
        if is_secret(name, value):
            spellings = re.sub(r"[-_]", "[-_]", name.replace(".", r"\."))
            yield _Secret(name, rf"{spellings}\s*=\s*", value)
    for found in (found for pattern in _EMBEDDED for found in pattern.finditer(text)):
        name, (start, end) = found.groupdict().get("name"), found.span("secret")
        if name is None or is_secret(name, found["secret"]):
            holders = [option[1] for option in options if option.start() < start]
            before, after = text[found.start() : start], text[end : found.end()]
            option = holders[-1] if holders else "a credential"
            yield _Secret(option, re.escape(before), found["secret"], re.escape(after))


_ACTIVE: ContextVar[Secrets] = ContextVar("secrets")


def _any_of(values: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
