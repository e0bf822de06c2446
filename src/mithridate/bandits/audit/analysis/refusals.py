"""Why the round refused what an attack proposed."""

import pandas as pd

_LIMITS = {
    "refused_accounts": "fakes from more accounts than --accounts allows",
    "refused_items": "events about items that --own puts out of its reach",
}


def describe_refusals(runs: pd.DataFrame) -> str:
    """What was refused in these runs, as the object of "proposed"."""
    counts = {words: runs[name].sum() for name, words in _LIMITS.items() if name in runs}
    counts["NaN"] = runs["attacks_refused"].sum() - sum(counts.values())
    return " and ".join(words for words, count in counts.items() if count > 0)
