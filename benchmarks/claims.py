"""Claims as lines of text."""

import pandas as pd

from mithridate.core.statistics import figure
from mithridate.verdict.claims import judge_lead
from mithridate.verdict.samples import mean_of


def shown(values: pd.Series, style: str = ".2f") -> str:
    return format(mean_of(values), style)


def judge(name: str, leads: pd.Series, claimed: float | None, style: str = ".2f") -> None:
    size = figure(claimed, style=style)
    print(name, size, shown(leads, style), judge_lead(mean_of(leads), claimed), sep=" | ")
