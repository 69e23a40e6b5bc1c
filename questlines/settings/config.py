"""`config.json`. The project's file overrides the user's, which overrides the predefined agents."""

import os
import shlex
import shutil
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator

from bus.errors import UsageError
from bus.model_providers import find_setup_problem
from bus.specs import Agent, ToolConfig
from bus.system.environment import get_base_variables
from bus.system.project import Project, get_config_home
from questlines.definitions.levels import PermissionsDefinition
from questlines.documents import field_types as fields
from questlines.documents.files import format_display_path
from questlines.documents.json_reader import read_json
from questlines.documents.names import format_name_hint, normalize_name, suggest_similar_name
from questlines.documents.nodes import DocumentNode, quote_text
from questlines.documents.problems import Problem, raise_if_problems
from questlines.documents.validation import DocumentModel
from questlines.settings.model_selection import SECRET_KEYS, ModelSettings, ServiceUrl, select_model
from questlines.settings.tool_policy import ToolPolicy

# The agents' own model aliases, which follow new releases. Codex and opencode have none.
_CLAUDE_MODELS = {"small": "haiku", "standard": "sonnet", "large": "opus"}
_GEMINI_MODELS = {"small": "flash-lite", "standard": "flash", "large": "pro"}
_PREDEFINED_AGENTS: dict[str, Any] = {  # in order of preference, if `default_agent` is unset
    "claude": {"driver": "claude", "command": ["claude"], "models": _CLAUDE_MODELS},
    "codex": {"driver": "codex", "command": ["codex"]},
    "gemini": {"driver": "acp", "command": ["gemini", "--acp"], "models": _GEMINI_MODELS},
    "opencode": {"driver": "acp", "command": ["opencode", "acp"]},
    "builtin": {"driver": "builtin"},
}


class ModelsBySize(DocumentModel):
    small: fields.SingleLineText | None = None
    standard: fields.SingleLineText | None = None
    large: fields.SingleLineText | None = None


class AgentSettings(DocumentModel):
    driver: fields.CaseInsensitive[Literal["claude", "codex", "acp", "builtin", "script"]] = "acp"
    command: fields.Argv = Field(default_factory=list)
    models: ModelsBySize = Field(default_factory=ModelsBySize)

    @field_validator("command", mode="before")
    @classmethod
    def _split_command(cls, command: Any, info: ValidationInfo) -> Any:
        """Only a script runs in a shell. Other drivers append arguments, which a shell would not forward."""
        if not isinstance(command, str):
            return command
        return fields.to_shell_argv(command) if info.data.get("driver") == "script" else shlex.split(command)


class TelegramSettings(DocumentModel):
    enabled: bool = False
    bot_token: str = Field(default="", repr=False)
    chat_id: str = Field(default="", strict=False, coerce_numbers_to_str=True)
    base_url: str = "https://api.telegram.org"


class SchedulerSettings(DocumentModel):
    enabled: bool = True
    poll_interval_seconds: fields.PositiveInteger = 60
    allowed_script_roots: list[str] = Field(default_factory=lambda: ["scripts"])
    jobs: list[dict[str, Any]] = Field(default_factory=list)


class GitSettings(DocumentModel):
    workspace_root: str | None = None
    allowed_repos: list[fields.SingleLineText] = Field(default_factory=list)


class Settings(DocumentModel):
    default_agent: fields.SingleLineText | None = None
    agents: dict[str, AgentSettings] = Field(default_factory=dict)
    setup: fields.ShellCommand | None = None
    cluster: fields.SingleLineText | None = None
    approval_timeout: fields.DurationSeconds = fields.make_duration_field("15m")
    max_limit_wait: fields.DurationSeconds = fields.make_duration_field("12h")
    fallback_agents: fields.OneOrMany[fields.SingleLineText] = Field(default_factory=list)
    model: ModelSettings = Field(default_factory=ModelSettings)
    agent_models: dict[str, ModelSettings] = Field(default_factory=dict)
    telegram: TelegramSettings = Field(default_factory=TelegramSettings)
    scheduler: SchedulerSettings = Field(default_factory=SchedulerSettings)
    git: GitSettings = Field(default_factory=GitSettings)
    test_command: fields.ShellCommand | None = None
    test_permissions: PermissionsDefinition | None = None
    protected_paths: fields.OneOrMany[fields.IgnorePattern] = Field(default_factory=list)
    searxng_url: ServiceUrl | None = None
    notify_command: fields.ShellCommand | None = None

    # The unmerged files, because an API key is sent only to a URL that the user's file names.
    _user_file: Settings | None = PrivateAttr(None)
    _files: list[Settings] = PrivateAttr(default_factory=list)  # the user's, then the project's
    _policy: ToolPolicy = PrivateAttr(default_factory=ToolPolicy)

    def resolve_agent(self, name: str, size: str | None = None, model: str | None = None, hero: str = "") -> Agent:
        """Return the agent `name` as configured for `hero`. `model` takes precedence over `size`."""
        key = name if name in self.agents else name.lower()
        if (entry := self.agents.get(key)) is None:
            hint = format_name_hint(name, self.agents, f"Use {', '.join(self.agents)}, or add it to config.json.")
            raise UsageError(f"There is no agent named {quote_text(name)}. {hint}")
        model = model or (getattr(entry.models, size) if size else None)
        if entry.driver == "builtin":
            return self._resolve_builtin_agent(key, model, hero)
        return Agent(key, entry.driver, tuple(entry.command), model)

    def has_model_for_size(self, name: str, size: str) -> bool:
        entry = self.agents.get(name) or self.agents.get(name.lower())
        return bool(entry and getattr(entry.models, size))

    def get_default_agent_name(self, search_path: str, hero: str = "") -> str:
        """Return `default_agent`, else the first predefined agent that is installed, else the first of all."""
        names = (name for name in _PREDEFINED_AGENTS if _is_installed(self.resolve_agent(name, hero=hero), search_path))
        return self.default_agent or next(names, next(iter(_PREDEFINED_AGENTS)))

    def _resolve_builtin_agent(self, name: str, model: str | None, hero: str) -> Agent:
        layers = [file.model for file in self._files] + [ModelSettings(name=model or None)]
        layers += (entry for file in self._files for entry in file._get_hero_models(hero).values())
        user_file = self._user_file or Settings()
        model, service = select_model(layers, user_file._get_hero_models(hero) | {("model",): user_file.model})
        grants = self._policy.get_grants(hero)
        tool_config = ToolConfig(grants, tuple(self.git.allowed_repos), self.test_command, self.searxng_url)
        return Agent(name, "builtin", (), model, service, tool_config)

    def _get_hero_models(self, hero: str) -> dict[tuple[str, ...], ModelSettings]:
        """Return the entries of `agent_models` that apply to `hero`, by key path."""
        roles = (role for role in self.agent_models if normalize_name(role) == normalize_name(hero))
        return {("agent_models", role): self.agent_models[role] for role in roles}


def load_settings(project: Project) -> Settings:
    problems: list[Problem] = []
    settings = read_settings(project, problems)
    raise_if_problems(problems)
    return settings


def read_settings(project: Project, problems: list[Problem]) -> Settings:
    """Return the valid settings, and add the rest to `problems`."""
    user_root, project_root = _read_layers(project, "config.json", problems)
    files = [(root, Settings.from_node(root)) for root in (user_root, project_root) if root]
    merged: dict[str, Any] = {"agents": _PREDEFINED_AGENTS}
    for root, file in files:
        merged = _merge_values(merged, {key: root.value[key] for key in file.model_fields_set})
    settings = Settings.from_node(DocumentNode("config.json", problems, merged))
    settings._files = [file for _, file in files]
    settings._user_file = settings._files[0] if user_root else None
    settings._policy = ToolPolicy(*filter(None, _read_layers(project, "policy.json", problems)))
    for root, file in files:
        _check_agents(settings, file, root)
        if root is project_root:
            _reject_secrets(file, root)
            _reject_notify_command(root)
    for entry in settings.agents.values():
        entry.command = resolve_command_path(project, entry.command)
    return settings


def load_notify_command() -> str | None:
    """Read only the user's file. A problem with another of its settings does not disable notifications."""
    path, problems = get_config_home() / "config.json", list[Problem]()
    root = read_json(path, str(path), problems)
    command = Settings.from_node(root).notify_command if root else None
    if command is None:
        raise_if_problems(problems)
    return command


def resolve_command_path(project: Project, command: list[str]) -> list[str]:
    """Resolve a relative program path against the project's root, not against the hero's workspace."""
    if not command or "/" not in command[0]:
        return command
    return [str(project.root / os.path.expanduser(command[0])), *command[1:]]


def _read_layers(project: Project, file_name: str, problems: list[Problem]) -> Iterator[DocumentNode | None]:
    """Yield the root of the user's file, then of the project's."""
    for path in (get_config_home() / file_name, project.definitions_directory / file_name):
        yield read_json(path, format_display_path(project, path), problems) if os.path.lexists(path) else None


def _is_installed(agent: Agent, search_path: str) -> bool:
    if agent.driver == "builtin":
        return find_setup_problem(agent, get_base_variables()) is None
    return bool(agent.command and shutil.which(agent.command[0], path=search_path))


def _reject_secrets(file: Settings, root: DocumentNode) -> None:
    message = f"A project cannot choose a key. Move this to {get_config_home() / 'config.json'}."
    for node in (root / "model", *(root / "agent_models" / role for role in file.agent_models)):
        for key in SECRET_KEYS:
            if (node / key).value:
                (node / key).report_problem(message)


def _reject_notify_command(root: DocumentNode) -> None:
    if (node := root / "notify_command").value is not None:
        node.report_problem(f"A project cannot set `notify_command`. Move it to {get_config_home() / 'config.json'}.")


def _merge_values(base: Any, override: Any) -> Any:
    if not isinstance(override, dict):
        return override
    base = base if isinstance(base, dict) else {}
    return base | {key: _merge_values(base.get(key), value) for key, value in override.items() if value is not None}


def _check_agents(settings: Settings, file: Settings, root: DocumentNode) -> None:
    """Report the problems in the file at `root` that depend on the merged `settings`."""
    for name, entry in settings.agents.items():
        node = root / "agents" / name
        required_keys = ("driver",) if entry.driver == "builtin" else ("driver", "command")
        missing_keys = [f"`{key}`" for key in required_keys if key not in entry.model_fields_set]
        if node.value is not None and missing_keys:
            hint = suggest_similar_name(name, _PREDEFINED_AGENTS)
            node.report_problem(f"A custom agent needs {' and '.join(missing_keys)}.{hint}")
    references = [(root / "default_agent", file.default_agent)]
    references += ((root / "fallback_agents", name) for name in file.fallback_agents)
    for node, agent_name in references:
        try:
            if agent_name and agent_name in (settings.default_agent, *settings.fallback_agents):  # not overridden
                settings.resolve_agent(agent_name)
        except UsageError as error:
            node.report_problem(str(error))
