"""`quest storage`."""

from pathlib import Path
from typing import Annotated

from rich.filesize import decimal as format_size
from typer import Argument, Context, Option

from bus.system.project import Project
from bus.text import format_count
from cli.actions import storage
from cli.commands.parameters import JsonOption, add_group, create_app
from cli.output import TableRow, format_table, print_json, print_line, print_result, print_warning
from cli.project_client import get_client

app = create_app()
group = add_group(app, "storage", help="Measure and delete stored runs.", no_args_is_help=False)

AllOption = Annotated[bool, Option("--all", help="Every project, not only this one.")]
OldRootArgument = Annotated[Path, Argument(metavar="OLD", help="The project's previous path.")]


@group.callback(invoke_without_command=True)
def print_usage(ctx: Context, all_projects: AllOption = False, json: JsonOption = False) -> None:
    if ctx.invoked_subcommand:
        if all_projects or json:
            ctx.fail(f"Give the options after `{ctx.invoked_subcommand}`.")
        return
    usages = [storage.measure_storage_usage(project) for project in _select_projects(ctx, all_projects)]
    if json:
        print_json(usages if all_projects else usages[0])
        return
    print_line(format_table(map(_build_usage_row, usages)) or "Nothing is kept.")
    total_size = format_size(sum(usage.bytes for usage in usages))
    print_line(f"In all: {total_size}" if all_projects else f"Kept in {usages[0].state}")
    for message in filter(None, (usage.error_message for usage in usages)):
        print_warning(message)


@group.command("clear")
def clear_runs(ctx: Context, all_projects: AllOption = False, json: JsonOption = False) -> None:
    """Delete the records and files of finished runs. Unmerged work is kept."""
    result = storage.delete_finished_runs(*_select_projects(ctx, all_projects))
    heading = f"Cleared {format_count(len(result.cleared), 'run')}, and {format_size(result.bytes)} of their files."
    reasons = (f"{run.project}: {run.reason}" if all_projects else run.reason for run in result.retained)
    print_result(result, "\n".join((heading, *reasons)), json=json)


@group.command("adopt")
def adopt_state(ctx: Context, old_root: OldRootArgument) -> None:
    """After moving a project, migrate its runs, publications and scheduled jobs."""
    run_count = storage.migrate_project_state(get_client(ctx).project, old_root)
    print_line(f"Adopted {format_count(run_count, 'run')} from {old_root}.")


def _select_projects(ctx: Context, all_projects: bool) -> list[Project]:
    return storage.list_projects() if all_projects else [get_client(ctx).project]


def _build_usage_row(usage: storage.StorageUsage) -> TableRow:
    return {
        "RUNS": usage.runs,
        "UNFINISHED": usage.unfinished,
        "LOG": format_size(usage.log_bytes),
        "ARTIFACTS": format_size(usage.artifact_bytes),
        "WORKTREES": format_size(usage.worktree_bytes),
        "TOTAL": format_size(usage.bytes),
        "PROJECT": f"{'(gone) ' if usage.missing else ''}{usage.project}",
    }
