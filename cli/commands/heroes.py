"""`quest hero` and `quest party`."""

import shlex
from typing import Annotated

from typer import Context, Option

from bus.option_parsing import parse_name_list
from bus.system.environment import get_search_path
from bus.text import to_single_line
from bus.wire import expand_structs
from cli.commands.parameters import JsonOption, add_group, create_app
from cli.output import TableRow, format_definition_summary, print_line, print_listing, print_result
from cli.project_client import get_client
from questlines.definitions.heroes import HeroEntry, list_heroes, load_hero
from questlines.definitions.parties import PartyEntry, create_party, delete_party, list_parties

app = create_app()
hero_group = add_group(app, "hero", help="List and show heroes.")
party_group = add_group(app, "party", help="List, create and delete parties.")


@hero_group.command("list")
def print_heroes(ctx: Context, json: JsonOption = False) -> None:
    """List the project's heroes, your own and the built-in ones."""
    print_listing(list_heroes(get_client(ctx).project), _build_hero_row, "No heroes.", json=json)


@hero_group.command("show")
def print_hero(ctx: Context, name: str, json: JsonOption = False) -> None:
    """Show a hero's agent, model and persona."""
    hero = load_hero(get_client(ctx).project, name, search_path=get_search_path())
    model = f", on {hero.agent.model}" if hero.agent.model else ""
    text = f"{hero.name}: {hero.agent.name} ({shlex.join(hero.agent.command)}){model}\n\n{hero.persona}"
    print_result(expand_structs(hero), text.strip(), json=json)


@party_group.command("list")
def print_parties(ctx: Context, json: JsonOption = False) -> None:
    """List the project's parties, your own and the built-in ones."""
    print_listing(list_parties(get_client(ctx).project), _build_party_row, "No parties.", json=json)


@party_group.command("create")
def save_party(
    ctx: Context,
    name: str,
    heroes: Annotated[str, Option(metavar="a,b,c:3", help="Its members.")],
    force: Annotated[bool, Option("--force", help="Overwrite a party of that name.")] = False,
) -> None:
    """Save a party in the project."""
    path = create_party(get_client(ctx).project, name, parse_name_list(heroes, "--heroes"), force=force)
    print_line(f"Saved {path}.")


@party_group.command("delete")
def remove_party(ctx: Context, name: str) -> None:
    """Delete one of the project's parties."""
    print_line(f"Deleted {delete_party(get_client(ctx).project, name)}.")


def _build_hero_row(entry: HeroEntry) -> TableRow:
    summary = format_definition_summary(entry.problems, to_single_line(entry.summary, 70))
    return {"NAME": entry.name, "SOURCE": entry.source, "AGENT": entry.agent, "ABOUT": summary}


def _build_party_row(entry: PartyEntry) -> TableRow:
    members = format_definition_summary(entry.problems, ", ".join(entry.heroes))
    return {"NAME": entry.name, "SOURCE": entry.source, "HEROES": members}
