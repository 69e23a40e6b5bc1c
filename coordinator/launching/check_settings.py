"""Choosing a run's test command, and the sandbox that it runs in."""

import os
from collections.abc import Callable

from msgspec.structs import replace

from bus.errors import QuestError
from bus.specs import Capability, CheckSettings, Questline
from bus.system.project import Project
from bus.system.test_detection import detect_test_command, strip_test_arguments
from bus.text import to_single_line
from questlines.definitions.levels import normalize_capabilities
from questlines.settings.config import Settings
lazy from coordinator.workspaces.checkout import open_repository
lazy from heroes.sandbox import require_sandbox

_DEFAULT_CAPABILITIES: tuple[Capability, ...] = ("read", "write-workspace", "run-tests")


def build_check_settings(
    project: Project,
    settings: Settings,
    questline: Questline,
    test_command: str | None,
    on_warning: Callable[[str], None],
) -> CheckSettings:
    """`test_command` is the user's option, where "" turns the tests off."""
    command = (
        test_command
        if test_command is not None
        else settings.test_command or detect_test_command(project.root, os.environ)
    )
    checks = CheckSettings(protected_paths=tuple(settings.protected_paths), setup=settings.setup)
    has_tests = any(level.tests for level in questline.levels)
    if has_tests or any(level.read_only for level in questline.levels):
        checks = replace(checks, head=_find_head(project))
    if not command:
        if has_tests and test_command is None:
            on_warning("No test command was found, so the work will not be tested. Give one with --test-command.")
        return checks
    permissions, command = settings.test_permissions, strip_test_arguments(command)
    capabilities = (
        normalize_capabilities(("run-tests", *permissions.capabilities)) if permissions else _DEFAULT_CAPABILITIES
    )
    try:
        require_sandbox(os.environ)
        location = f"in a sandbox{'' if 'network' in capabilities else ' with no network'}"
        checks = replace(checks, capabilities=capabilities)
    except QuestError:
        location = "with no sandbox, since this machine has none. `quest doctor` says what to install"
    if has_tests:
        on_warning(f"The tests are `{to_single_line(command)}`, {location}.")
    return replace(checks, test_command=command)


def add_final_tests(questline: Questline) -> Questline:
    """Return `questline` with `tests: pass` on its last level, unless some level has `tests` or `verify`."""
    if any(level.has_checks for level in questline.levels):
        return questline
    return replace(questline, levels=(*questline.levels[:-1], replace(questline.levels[-1], tests="pass")))


def _find_head(project: Project) -> str | None:
    try:
        return open_repository(project, os.environ).resolve_revision("HEAD")
    except QuestError:
        return None
