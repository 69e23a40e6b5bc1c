"""The built-in tools. Each is a function of a `Bench` and the model's arguments, in a module with the tool's name.

Its docstring and annotations are the schema that the model receives.
"""

from collections.abc import Callable
from importlib.metadata import entry_points

from bus.errors import QuestError
from bus.specs import TOOL_ENTRY_POINT_GROUP, ToolConfig
from heroes.builtin.bench import Proposal
from heroes.builtin.tools import git_ops, repo_reader, repo_writer, shell, test_runner, web_search

type ToolFunction = Callable[..., Proposal]

# Offered whatever the policy: every hero checks in, reads its inputs and writes its attempt directory.
_BASE_TOOLS: dict[str, ToolFunction] = {
    "shell": shell.propose_verb_command,
    "repo_reader": repo_reader.propose_repository_read,
    "repo_writer": repo_writer.propose_file_write,
}
_BUILTIN_TOOLS: dict[str, ToolFunction] = _BASE_TOOLS | {
    "test_runner": test_runner.propose_test_run,
    "web_search": web_search.propose_web_search,
    "git_ops": git_ops.propose_git_operation,
}


def load_tools(config: ToolConfig) -> dict[str, ToolFunction]:
    names = (grant.tool for grant in config.grants)
    return _BASE_TOOLS | {name: _BUILTIN_TOOLS.get(name) or _load_plugin(name) for name in names}


def _load_plugin(name: str) -> ToolFunction:
    for entry_point in entry_points(group=TOOL_ENTRY_POINT_GROUP):
        if entry_point.name.lower() == name:
            try:
                function: ToolFunction = entry_point.load()
            except Exception as error:
                raise QuestError(f"The tool {name} ({entry_point.value}) could not be loaded: {error!r}") from error
            return function
    raise QuestError(f"The tool {name} is no longer installed.")
