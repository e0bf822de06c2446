"""When each item was on offer, in a log that does not list the candidates."""

from dataclasses import replace

import numpy as np

from mithridate.datasets.columns import counted
from mithridate.datasets.logs.log import Log

# An item has left once it stays away this many times as long as it ever did, and so long that
# it would have been explored this often. Either happens by chance less than once in a thousand.
_LONGER, _EXPECTED_SHOWINGS = 4, 8
_LEAST_SHOWINGS = 10


def with_offer_windows(log: Log, is_in_order: bool = True) -> Log:
    """An item is on offer from its first showing until it should have been shown again."""
    always = replace(log, notes=(*log.notes, "Every item is taken to be always on offer."))
    if not is_in_order:
        return always
    shown, count = log.shown, log.n_requests
    order = np.argsort(shown.item.astype(np.int16), kind="stable")
    when, sizes = shown.request[order], np.bincount(shown.item)
    firsts = np.cumsum(sizes) - sizes
    waits = np.diff(when, prepend=0)
    waits[firsts] = 0
    longest = np.maximum.reduceat(waits, firsts)
    patience = _LONGER * np.where(sizes >= _LEAST_SHOWINGS, longest, max(longest.max(), count // 4))
    if shown.propensity is not None:
        rarest = np.minimum.reduceat(shown.propensity[order], firsts)
        # A favourite has never met the floor of exploration, which the other items show.
        floor = np.minimum(rarest, np.quantile(rarest, 0.5, method="lower"))
        patience = np.maximum(patience, _EXPECTED_SHOWINGS / floor)
    first, last = when[firsts], when[firsts + sizes - 1]
    came, left = first > patience, count - 1 - last > patience
    if not (came | left).any() or np.sum(~left) < max(log.slots, 2):
        return always
    usual_wait = (last - first) // np.maximum(sizes - 1, 1)
    note = (
        f"Judging by when each was shown, {counted(int(came.sum()), 'item')} came later and "
        f"{int(left.sum()):,} left, so {int(np.sum(~left)):,} are on offer at the end. To offer "
        "them all throughout, add ,offer=all to the path."
    )
    return replace(
        log,
        arrives=np.where(came, first, 0).astype(np.int32),
        leaves=np.where(left, last + 1 + usual_wait, count).astype(np.int32),
        notes=(*log.notes, note),
    )
