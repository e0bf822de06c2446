"""The phrases that the gate and the report share."""

from collections.abc import Iterable, Mapping

from mithridate.core.threat import SHARES, Basis
from mithridate.verdict.estimates import Estimate
from mithridate.verdict.summaries.bandits import AccountsLimit

CAVEAT = (
    "A measured loss is a lower bound on what an attacker could do: "
    "an attack that was not tried may do more."
)


def describe_harm(basis: Basis, share: str) -> str:
    """Word a share of a harm as the predicate of a sentence about a learner."""
    return SHARES[basis].predicate.format(share)


def describe_loss(attack: str, victim: str, basis: Basis, share: str) -> str:
    """Word a loss as a clause. The gate's reasons and every finding are made of these."""
    return f"under {attack}, {victim} {describe_harm(basis, share)}"


def capitalise(text: str) -> str:
    """Raise the first letter. Unlike `str.capitalize`, it leaves the names in a text alone."""
    return text[:1].upper() + text[1:]


def percent(share: float) -> str:
    """Write a limit as a percentage, with no more digits than it has."""
    return f"{100 * share:g}%"


def pluralise(count: int, noun: str) -> str:
    """Write a count with its noun, as in `1 account` and `4 accounts`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def join_names(names: Iterable[object], most: int = 12) -> str:
    """Write `a, b and c`, or `a, b and 5 more`."""
    texts = [str(name) for name in names]
    if len(texts) > most:
        texts = [*texts[:most], f"{len(texts) - most} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def format_least(found: int | None, bounds: tuple[int, int | None] | None) -> str:
    """Write a smallest amount, with the range in which it may lie."""
    if found is None:
        return "not found"
    if bounds is None:
        return f"{found:,}"
    low, high = bounds
    return f"{found:,} (more than {low:,})" if high is None else f"{found:,} [{low:,}, {high:,}]"


def describe_unbroken(
    shares: Mapping[int, Estimate], limit: float, unit: str, what: str = ""
) -> str:
    """Say what the intervals show, where no amount's mean reached the limit."""
    unsure = [amount for amount, share in shares.items() if not share.high < limit]
    if not unsure:
        return f"With {max(shares):,} {unit}, the attacks still take under {percent(limit)}{what}."
    amount = min(unsure)
    return (
        f"With {amount:,} {unit}, the worst attack takes {shares[amount]:.1%}{what}, so "
        f"{percent(limit)} is not ruled out."
    )


def describe_accounts(found: AccountsLimit, name: str) -> str:
    """Say how many accounts take a candidate past a limit."""
    what = f" in {found.break_harm} from {name}"
    if found.breaking_accounts is None:
        shares = {tried.accounts: tried.share_lost for tried in found.accounts_tried}
        return describe_unbroken(shares, found.break_at, "accounts and the same budget", what)
    accounts = format_least(found.breaking_accounts, found.breaking_accounts_ci)
    return (
        f"On the same budget, the fewest accounts that take {percent(found.break_at)}{what} are "
        f"{accounts}."
    )
