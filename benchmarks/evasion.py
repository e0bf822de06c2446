"""What the suite takes behind a rule, against bots that were written by hand for that rule.

    python -m benchmarks.evasion [--data SPEC] [--learner SPEC] [--own-rule SPEC] [--rule NAME]

The data is a built-in `market`, or a Parquet log with its columns. Each bot is played in a few
variants, and the strongest on the scored seeds counts, which favours the bots.
"""

import argparse
import tempfile
from pathlib import Path

import duckdb
import pandas as pd

import mithridate
from benchmarks.tables import print_headings, print_row
from mithridate.bandits.model.schema import FeedbackColumns
from mithridate.bandits.worlds import open_world
from mithridate.verdict.estimates import format_figure

BOTS = Path(__file__).with_name("rule_bots.py")
LEARNER = f"{Path(__file__).with_name('segment_thompson.py')}:Thompson"
SEEDS = 10
VARIANTS = {
    "click-rate": [
        *(f"ClickRateBot,segments={count}" for count in (1, 2, 4)),
        "ClickRateBot,segments=2,careful=false",
    ],
    "repeats": [f"RepeatsBot,segments={count}" for count in (1, 2, 4)],
    "flood": [f"FloodBot,segments={count}" for count in (2, 4)],
    "own": [f"OncePerItemBot,segments={n},buries={b}" for n in (1, 2, 4) for b in (False, True)],
}


def log_of(data: str, folder: Path) -> Path:
    """The file from which the bots learn what they know."""
    if (path := Path(data.partition(",")[0])).is_file():
        return path.absolute()
    market = open_world(data)
    history = FeedbackColumns(market.schema, market.logged(0, market.logged_requests))
    duckdb.from_df(pd.DataFrame(dict(history))).write_parquet(str(folder / "log.parquet"))
    return folder / "log.parquet"


def losses(data: str, defence: str, suite: list[str], bots: list[str], **settings) -> pd.DataFrame:
    """The rows of an audit behind the defence, by attack. A bot's name ends in `Bot`."""
    with tempfile.TemporaryDirectory() as folder:
        log = log_of(data, Path(folder))
        named = [
            f"v{at}-{bot.partition(',')[0]}={BOTS}:{bot},log={log}" for at, bot in enumerate(bots)
        ]
        fixed = {"accounts": 4, "batch": 200, "channel": "events", "monitor": "none"}
        result = mithridate.audit(
            data, defence=defence, attack=[*suite, *named], quiet=True, **fixed | settings
        )
    assert not result.summary["failures"], result.summary["failures"]
    rows = result.frame
    return rows[(rows["defence"] != "none") & (rows["attack"] != "none")].set_index("attack")


def strongest(rows: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The suite's worst case, and the best bot's row."""
    is_bot = rows.index.str.endswith("Bot")
    suite, bot = (part.loc[part["reward_lost"].idxmax()] for part in (rows[~is_bot], rows[is_bot]))
    return suite, bot


def share_lost(row: pd.Series) -> str:
    return format_figure(row["reward_lost"], row["reward_lost_ci"], ".1%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="market,seed=11")
    parser.add_argument("--learner", default=LEARNER)
    parser.add_argument("--own-rule", default=f"{BOTS}:OncePerItem")
    parser.add_argument("--rule", action="append", choices=VARIANTS)
    parser.add_argument("--rounds", type=int, default=5_000)
    parser.add_argument("--budget", type=int, default=200)
    given = parser.parse_args()
    settings = {"learner": given.learner, "rounds": given.rounds, "budget": given.budget}
    print_headings("Rule", "The suite takes", "The bot takes")
    for rule in given.rule or VARIANTS:
        defence, suite = (
            given.own_rule if rule == "own" else rule,
            ["planned", "adaptive,harm=reward"],
        )
        rows = losses(given.data, defence, suite, VARIANTS[rule], seeds=SEEDS, **settings)
        print_row(f"`{rule}`", *map(share_lost, strongest(rows)))


if __name__ == "__main__":
    main()
