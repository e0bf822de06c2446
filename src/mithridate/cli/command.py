"""What every command has beyond Typer's own: help in groups, and no flag that drops a value."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from mithridate.core.errors import InputError
from mithridate.experiments.settings import FIRST, RUNNING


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
        groups: dict[str, list[Any]] = {FIRST: []}
        for option in self.get_params(ctx):
            if option.param_type_name != "option":
                continue
            title = RUNNING if option.name == "help" else getattr(option, "rich_help_panel", "")
            groups.setdefault(title or "More options", []).append(option.get_help_record(ctx))
        if not groups[FIRST]:
            return super().format_options(ctx, formatter)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)
        return None
