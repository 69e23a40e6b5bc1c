"""The parameters that many commands share, and the factories for typer apps."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from bus.option_parsing import parse_cost, parse_token_count

JsonOption = Annotated[bool, Option("--json", help="Print only JSON.")]
RunArgument = Annotated[str | None, Argument(metavar="[RUN]", help="An id or a prefix. The latest quest by default.")]
DetachOption = Annotated[bool, Option("--detach", help="Leave it running, and return at once.")]
TokensOption = Annotated[
    int | None, Option(parser=parse_token_count, metavar="2M", help="Park the run when it has used this many.")
]
MaxCostOption = Annotated[
    float | None, Option(parser=parse_cost, metavar="USD", help="Park the run when it has cost this much.")
]
WallClockOption = Annotated[str | None, Option(metavar="2h", help="Park the run when it has run this long.")]
PartyOption = Annotated[str | None, Option(help="A party's name.")]
HeroesOption = Annotated[str | None, Option(metavar="a,b,c:3", help="The heroes, instead of a party.")]
AnswerOption = Annotated[str | None, Option(help="A message for the heroes that resume.")]
LimitOption = Annotated[int, Option(min=0, help="How many of the newest; 0 for all.")]


def create_app(**options: Any) -> Typer:
    """Help and errors are plain text, since rich takes longer to import than the rest of a command."""
    options.setdefault("no_args_is_help", True)
    return Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, **options)


def add_group(app: Typer, name: str, **options: Any) -> Typer:
    group = create_app(**options)
    app.add_typer(group, name=name)
    return group
