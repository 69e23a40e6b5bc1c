"""`quest daemon`."""

from typer import Context

from bus.errors import QuestError
from bus.system import daemon
from cli.commands.parameters import JsonOption, add_group, create_app
from cli.output import print_line, print_result
from cli.project_client import get_client
lazy from coordinator.runtime.startup import run_coordinator

app = create_app()
group = add_group(app, "daemon", help="Inspect, run and stop the project's coordinator.")


@group.command("status")
def print_daemon_status(ctx: Context, json: JsonOption = False) -> None:
    """Show whether a coordinator is running, without starting one."""
    project = get_client(ctx).project
    pid = daemon.get_coordinator_pid(project)
    text = f"Running, as process {pid}." if pid else "Not running. Any command that needs it starts it."
    print_result({"pid": pid, "state": str(project.state_directory)}, text, json=json)


@group.command("run")
def run_daemon(ctx: Context) -> None:
    """Run the coordinator in the foreground, until it is stopped."""
    project = get_client(ctx).project
    if (lock := daemon.try_lock_coordinator(project)) is None:
        raise QuestError("This project already has a coordinator. Stop it with `quest daemon stop`.")
    run_coordinator(project, lock, lambda: print_line(f"Coordinating {project.root}."), resident=True)


@group.command("stop")
def stop_daemon(ctx: Context) -> None:
    """Park every active run, and stop the coordinator."""
    print_line("Stopped." if daemon.stop_coordinator(get_client(ctx).project) else "Not running.")
