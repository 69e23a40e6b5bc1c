"""Compiles a sequence file to a questline, seats and a budget, before any grant is applied."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from bus import limits
from bus.specs import ArtifactSchema, Budget, Capability, Hero, Level, Questline, Seat
from bus.system.project import Project
from questlines.definitions.heroes import HeroResolver
from questlines.definitions.json_schemas import SchemaLoader
from questlines.definitions.levels import CAPABILITIES, LevelCompiler
from questlines.definitions.seats import assign_seats
from questlines.documents.nodes import DocumentNode, quote_text
from questlines.sequences.compiled_triggers import ManualTrigger, Trigger
from questlines.sequences.file_format import SEQUENCE_FILE_NAME, SequenceFile, StageDefinition
from questlines.sequences.trigger_compiler import read_trigger


class SequenceMetadata(Struct, frozen=True):
    id: str
    name: str
    trigger: Trigger
    inputs: dict[str, ArtifactSchema]
    requested_capabilities: frozenset[Capability]  # by any stage or accept command
    unsandboxed: bool  # whether any stage declares no permissions
    path: str = ""  # of its sequence.json


class CompiledSequence(Struct, frozen=True):
    sequence: SequenceMetadata
    questline: Questline
    seats: tuple[Seat, ...]
    budget: Budget
    uses_worktree: bool
    restriction_warnings: list[str]  # one for each stage or accept command that requests more than was granted

    @property
    def deliverable(self) -> str | None:
        """A workflow's result: the first artifact of its last stage."""
        levels = self.questline.levels
        return levels[-1].writes[0] if levels and levels[-1].writes else None


def compile_sequence_file(
    project: Project, file: SequenceFile, search_path: str = "", check_programs: bool = False
) -> CompiledSequence:
    """Compile the valid part of `file`, and add the rest to `file.root.problems`. `search_path` is a PATH."""
    directory, root, definition = file
    resolver = HeroResolver(project, root.problems, search_path, check_programs)
    schemas, inputs_node = SchemaLoader(project, directory), root / "inputs"
    inputs = {name: schemas.load_schema(name, source, inputs_node / name) for name, source in definition.inputs.items()}
    trigger = read_trigger(root, inputs)
    compiler = LevelCompiler("stage", schemas, inputs, has_invalid_names=bool(inputs_node.value and not inputs))
    levels, heroes = [], []
    for index in range(len(definition.stages)):
        node = root / "stages" / index
        stage = StageDefinition.from_node(node)
        levels.append(_compile_stage(compiler, stage, stage.id or f"#{index + 1}", node))
        heroes.append(_resolve_stage_hero(resolver, stage, node))
        if isinstance(node.value, dict) and trigger != ManualTrigger() and (node / "permissions").value is None:
            node.report_problem(
                f"A {trigger.type} trigger runs unattended, so each stage must declare "
                '`permissions.capabilities`. Add "permissions": {"capabilities": ["read"]}, or more.'
            )
    seats = _assign_stage_seats(heroes, root / "stages")
    assigned_levels = (replace(level, roster=(seats[hero].name,)) for level, hero in zip(levels, heroes, strict=True))
    questline = Questline(file.name, tuple(assigned_levels) if seats else (), definition.description, fixed=True)
    unsandboxed, path = any(level.capabilities is None for level in levels), str(directory / SEQUENCE_FILE_NAME)
    sequence = SequenceMetadata(file.id, file.name, trigger, inputs, _collect_capabilities(levels), unsandboxed, path)
    budget = Budget(definition.budget.tokens, definition.budget.wall_clock)
    return CompiledSequence(sequence, questline, tuple(seats.values()), budget, definition.workspace == "worktree", [])


def _compile_stage(compiler: LevelCompiler, stage: StageDefinition, stage_id: str, node: DocumentNode) -> Level:
    """A stage is a level that starts a new conversation, parks when blocked, and sandboxes its accept command."""
    level = compiler.compile_level(stage, stage_id, stage.id, node)
    for name, count in Counter(read.path for read in level.reads).items():
        if count > 1:
            (node / "reads").report_problem(f"Two different artifacts are named {quote_text(name)}. Rename one.")
    gate = level.accept
    if gate and gate.command and gate.command.capabilities is None:
        gate = replace(gate, command=replace(gate.command, capabilities=("read",)))
    return replace(level, accept=gate, is_stage=True, on_blocked="park", on_fail=stage.on_fail)


def _resolve_stage_hero(resolver: HeroResolver, stage: StageDefinition, node: DocumentNode) -> Hero:
    if stage.hero and stage.agent:
        (node / "hero").report_problem("`agent` and `hero` are mutually exclusive. Keep one.")
    if stage.hero:
        # A quest master could add a stage that the user has not authorized.
        return replace(resolver.resolve_hero(stage.hero, node / "hero", stage.size), is_quest_master=False)
    agent = resolver.resolve_agent(stage.agent, node / "agent" if stage.agent else node, stage.size)
    return Hero(agent.name, agent, fallback_agents=resolver.resolve_fallbacks(agent, node, stage.size))


def _assign_stage_seats(heroes: list[Hero], node: DocumentNode) -> dict[Hero, Seat]:
    unique_heroes = list(dict.fromkeys(heroes))
    if len(unique_heroes) > limits.MAX_SEATS:
        node.report_problem(f"These name more heroes and agents than the limit of {limits.MAX_SEATS}. Use fewer.")
        return {}
    # A hero's name in a roster selects all its seats, so each seat gets a hero with a unique name.
    return {seat.hero: Seat(seat.name, replace(seat.hero, name=seat.name)) for seat in assign_seats(unique_heroes)}


def _collect_capabilities(levels: list[Level]) -> frozenset[Capability]:
    commands = [level.accept.command for level in levels if level.accept and level.accept.command]
    requests = [level.capabilities for level in levels] + [command.capabilities for command in commands]
    return frozenset(name for capabilities in requests for name in capabilities or CAPABILITIES)
