"""`quest templates`."""

from typing import Annotated

from typer import Argument, Context, Exit, Option

from bus.errors import UsageError
from bus.text import to_single_line
from bus.wire import expand_structs
from cli.actions.planning import save_current_questline
from cli.commands.parameters import JsonOption, add_group, create_app
from cli.output import TableRow, format_definition_summary, print_listing, print_result, print_warning
from cli.project_client import get_client
from questlines.definitions.party_resolution import validate_template
from questlines.definitions.templates import TemplateEntry, copy_template, list_templates, load_template
from questlines.markdown.writer import format_markdown

app = create_app()
group = add_group(app, "templates", help="List, show, check, copy and save questlines.")

NameArgument = Annotated[str, Argument(help="A slug, or a file.")]
NameFilter = Annotated[str | None, Argument(help="A slug, or a file. All templates by default.")]


@group.command("list")
def print_templates(ctx: Context, json: JsonOption = False) -> None:
    """List the project's questlines and the built-in ones."""
    print_listing(list_templates(get_client(ctx).project), _build_template_row, "No templates.", json=json)


@group.command("show")
def print_template(ctx: Context, name: NameArgument, json: JsonOption = False) -> None:
    """Print a questline."""
    questline = load_template(get_client(ctx).project, name).questline
    print_result(expand_structs(questline), "" if json else format_markdown(questline).rstrip(), json=json)


@group.command("validate")
def validate_templates(ctx: Context, name: NameFilter = None, json: JsonOption = False) -> None:
    """Check a questline without starting it."""
    project = get_client(ctx).project
    slugs = [name] if name else [entry.slug for entry in list_templates(project)]
    problems = [problem for slug in slugs for problem in validate_template(project, slug)]
    if problems and not json:
        print_warning("\n".join(map(str, problems)))
    else:
        text = f"{name} is valid." if name else f"All {len(slugs)} are valid."
        print_result({"valid": not problems, "problems": problems}, text, json=json)
    raise Exit(UsageError.exit_code if problems else 0)


@group.command("save")
def save_template(
    ctx: Context,
    name: Annotated[str, Argument(help="Its name. The file is named by the slug of the name.")],
    force: Annotated[bool, Option("--force", help="Overwrite a template with the same slug.")] = False,
    json: JsonOption = False,
) -> None:
    """Save the plan, or else the latest quest's levels, as a template."""
    path = save_current_questline(get_client(ctx), name, force=force)
    text = f"Saved {path}. Start it with `quest start --template {path.stem}`."
    print_result({"slug": path.stem, "path": str(path)}, text, json=json)


@group.command("copy")
def copy_template_file(
    ctx: Context,
    name: NameArgument,
    new_name: Annotated[
        str | None, Argument(help="The copy's name. By default it is the same, and overrides it.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Overwrite a template with the same slug.")] = False,
    json: JsonOption = False,
) -> None:
    """Copy a questline into the project, to edit it."""
    path = copy_template(get_client(ctx).project, name, new_name, force=force)
    text = f"Copied to {path}. Edit it, and start it with `quest start --template {path.stem}`."
    print_result({"slug": path.stem, "path": str(path)}, text, json=json)


def _build_template_row(entry: TemplateEntry) -> TableRow:
    summary = format_definition_summary(entry.problems, to_single_line(entry.summary, 70))
    return {"SLUG": entry.slug, "SOURCE": entry.source, "LEVELS": entry.levels, "ABOUT": summary}
