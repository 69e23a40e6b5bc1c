"""Resolves a hero's name to its definition and to the agent or script that runs it."""

import ast
import os
import shutil
from pathlib import Path

from msgspec import Struct

from bus.errors import UsageError
from bus.model_providers import find_setup_problem
from bus.specs import Agent, Hero
from bus.system.environment import get_base_variables
from bus.system.project import Project
from questlines.definitions.personas import HeroDefinition, PersonaStats
from questlines.definitions.search_path import DefinitionLocation, DefinitionOrigin, build_definition_index
from questlines.documents.files import format_display_path
from questlines.documents.json_reader import read_json
from questlines.documents.names import normalize_name
from questlines.documents.nodes import DocumentNode, quote_text, sanitize_for_message
from questlines.documents.problems import Problem, raise_if_problems, sort_problems
from questlines.settings.config import read_settings, resolve_command_path

_QUEST_MASTER_NAMES = {"quest-master", "questmaster"}
_PLACEHOLDER_AGENT = Agent("unknown", "script")  # returned only after a problem is reported, so it never runs


class HeroEntry(Struct, frozen=True):
    name: str
    role: str
    source: DefinitionOrigin
    agent: str  # an agent's name, "script", "python", or "default" for the first that is installed
    summary: str
    problems: list[Problem]


def list_heroes(project: Project) -> list[HeroEntry]:
    resolver = HeroResolver(project, [])
    return [resolver.build_entry(location) for location in resolver.index.items]


def load_hero(project: Project, name: str, *, search_path: str) -> Hero:
    """Load a hero even if its program is not installed. `search_path` only selects the default agent."""
    problems: list[Problem] = []
    hero = HeroResolver(project, problems, search_path).resolve_hero(name, DocumentNode("hero", problems))
    raise_if_problems(problems)
    return hero


class HeroResolver:
    """Resolves a project's heroes and agents, and caches each hero.

    `search_path` is a PATH. A `node` argument is the reference to the hero or agent, where problems are reported.
    """

    def __init__(self, project: Project, problems: list[Problem], search_path: str = "", check_programs: bool = False):
        self.index = build_definition_index(project, "heroes", "hero")
        self._project, self._search_path, self._check_programs = project, search_path, check_programs
        self._settings = read_settings(project, problems)
        self._heroes: dict[tuple[str, str | None], Hero] = {}  # by name and size
        self._reported_messages: set[str] = set()

    def resolve_hero(self, name: str, node: DocumentNode, size: str | None = None) -> Hero:
        """`size` overrides the hero's own size and model, if its agent has a model of that size."""
        if (location := self.index.find_item(name, node)) is None:
            return Hero(name, _PLACEHOLDER_AGENT)  # it keeps its seat, to avoid follow-on errors in rosters
        name = location.name
        if (name, size) not in self._heroes:
            definition, root = self._read_definition(location, node.problems)
            is_master = bool(_QUEST_MASTER_NAMES & {normalize_name(name), normalize_name(definition.role_name)})
            agent = self._select_agent(name, definition, root, node, size)
            fallback_node = node if definition.fallback_agents is None else root / "fallback_agents"
            fallbacks = self.resolve_fallbacks(
                agent, fallback_node, size or definition.size, definition.fallback_agents, name
            )
            self._heroes[name, size] = Hero(sanitize_for_message(name), agent, definition.persona, is_master, fallbacks)
        return self._heroes[name, size]

    def resolve_fallbacks(
        self, agent: Agent, node: DocumentNode, size: str | None, names: list[str] | None = None, hero: str = ""
    ) -> tuple[Agent, ...]:
        """With no `names`, use those in config.json. A script has no provider, and so no fallback."""
        if agent.driver in ("script", "python"):
            return ()
        names = self._settings.fallback_agents if names is None else names
        fallbacks = (self.resolve_agent(name, node, size, hero=hero) for name in names)
        return tuple({fallback.name: fallback for fallback in fallbacks if fallback.name != agent.name}.values())

    def resolve_agent(
        self, name: str | None, node: DocumentNode, size: str | None = None, model: str | None = None, hero: str = ""
    ) -> Agent:
        """An empty `name` selects the default agent."""
        try:
            agent = self._settings.resolve_agent(self._get_agent_name(name, hero), size, model, hero)
        except UsageError as error:
            if name:  # an invalid default is reported in config.json
                node.report_problem(str(error))
            return _PLACEHOLDER_AGENT
        is_explicit = bool(name or self._settings.default_agent)
        message = self._check_programs and self._find_setup_problem(agent, hero, is_explicit)
        if message and message not in self._reported_messages:
            self._reported_messages.add(message)
            node.report_problem(message)
        return agent

    def build_entry(self, location: DefinitionLocation) -> HeroEntry:
        definition, root = self._read_definition(location, [])
        agent = self._select_agent(location.name, definition, root, root, None)
        is_explicit = definition.command or definition.python or definition.agent or self._settings.default_agent
        agent_name, problems = agent.name if is_explicit else "default", sort_problems(root.problems)
        return HeroEntry(location.name, definition.role_name, location.source, agent_name, definition.summary, problems)

    def _get_agent_name(self, name: str | None, hero: str) -> str:
        return name or self._settings.get_default_agent_name(self._search_path, hero)

    def _read_definition(
        self, location: DefinitionLocation, problems: list[Problem]
    ) -> tuple[HeroDefinition, DocumentNode]:
        file = format_display_path(self._project, location.path)
        if (root := read_json(location.path, file, problems)) is None:
            return HeroDefinition(), DocumentNode(file, problems)
        HeroDefinition.report_misspellings(root)
        PersonaStats.report_misspellings(root / "stats")
        return HeroDefinition.from_node(root), root

    def _select_agent(
        self, hero: str, definition: HeroDefinition, root: DocumentNode, node: DocumentNode, size: str | None
    ) -> Agent:
        if definition.command and definition.python:
            (root / "python").report_problem("`command` and `python` are mutually exclusive. Keep one.")
        if definition.command:
            return self._resolve_script(definition.command, root / "command")
        if definition.python:
            return self._resolve_python(definition.python, root / "python")
        if root.value is None or (root / "command").value is not None or (root / "python").value is not None:
            return _PLACEHOLDER_AGENT  # the file is invalid, so whether it needs an agent is unknown
        agent_node = root / "agent" if definition.agent else node
        if size and self._settings.has_model_for_size(self._get_agent_name(definition.agent, hero), size):
            return self.resolve_agent(definition.agent, agent_node, size, hero=hero)
        return self.resolve_agent(definition.agent, agent_node, definition.size, definition.model, hero)

    def _resolve_script(self, command: list[str], node: DocumentNode) -> Agent:
        argv = resolve_command_path(self._project, command)
        if isinstance(node.value, list) and self._is_program_missing(argv[0]):
            remedy = "Name one on PATH, or an executable file in the project, such as ./work.sh."
            node.report_problem(f"{quote_text(command[0])} is not a program that can be run. {remedy}")
        return Agent("script", "script", tuple(argv))

    def _resolve_python(self, target: str, node: DocumentNode) -> Agent:
        module, _, function = (part.strip() for part in target.rpartition(":"))
        is_file = module.endswith(".py")
        if not function.isidentifier() or not (is_file or all(map(str.isidentifier, module.split(".")))):
            node.report_problem("Write this as file.py:function or package.module:function.")
        elif is_file:
            path = self._project.root / os.path.expanduser(module)
            if self._check_programs:
                _check_python_file(path, module, node)
            module = str(path)
        return Agent("python", "python", (module, function))

    def _is_program_missing(self, program: str) -> bool:
        return self._check_programs and not shutil.which(program, path=self._search_path)

    def _find_setup_problem(self, agent: Agent, hero: str, is_explicit: bool) -> str | None:
        """Return what to install or configure before `agent` can run."""
        if agent.driver == "builtin":
            return find_setup_problem(agent, get_base_variables())
        if not agent.command or not self._is_program_missing(agent.command[0]):
            return None
        if is_explicit:
            remedy = f"Install it, or set `agents.{agent.name}.command` in .crystl/config.json."
            return f"The agent '{agent.name}' runs {quote_text(agent.command[0])}, which is not on PATH. {remedy}"
        builtin = self._settings.resolve_agent("builtin", hero=hero)
        return (builtin.service and find_setup_problem(builtin, get_base_variables())) or (
            "This needs a coding agent, and none of claude, codex, gemini and opencode is on PATH. Install one, "
            "or set `default_agent` in .crystl/config.json. With a `model` there, the built-in agent is used."
        )


def _check_python_file(path: Path, file: str, node: DocumentNode) -> None:
    if not path.is_file():
        node.report_problem(f"There is no file {quote_text(file)}. Give its path from the project's root.")
        return
    try:
        ast.parse(path.read_bytes())
    except (SyntaxError, ValueError, OSError) as error:
        message = f"This hero cannot be loaded: {getattr(error, 'msg', error)}."
        node.problems.append(Problem(file, getattr(error, "lineno", None) or 1, message))
