"""What every command has beyond Typer's own: help in groups, and no flag that drops a value."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from mithridate.core.errors import InputError

_FIRST, _REST = "Start here", "More options"
_GROUPS = {
    _FIRST: "data learner map world collective tune max-cost fail-over out",
    "What the attacker can do": "channel budget accounts account-age own promote demote window "
    "epsilon protect range reward-range displacement attack-steps practice train-size",
    "How the learner runs": "history rounds slots batch delay size steps turnover",
    "What is tried": "attack defence monitor seeds trials populations",
    "How it is judged": "harm share-of strict break-at",
    _REST: "",
    "Running and output": "workers cluster job-timeout json help",
}
_FEW = 12  # options, which read best as one list


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple:
                advice = (
                    " Commas give several." if "Commas" in str(getattr(option, "help", "")) else ""
                )
                flag = "/".join([*option.opts, *option.secondary_opts])
                raise InputError(f"{flag} is given {times} times, and takes one value.{advice}")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = {max(one.opts, key=len).removeprefix("--"): one for one in self.get_params(ctx)}
        if len(options) <= _FEW:
            return super().format_options(ctx, formatter)
        groups = {title: names.split() for title, names in _GROUPS.items()}
        groups[_REST] = [name for name in options if not any(name in g for g in groups.values())]
        for title, names in groups.items():
            if records := [options[name].get_help_record(ctx) for name in names if name in options]:
                with formatter.section(title):
                    formatter.write_dl(records)
        return None
