"""What every kind of run compiles to: a questline, and the seats that run it.

A run stores its `RunSpec` in the log, so these types are a storage format. Add fields with defaults, and
never change an encoded name or a default.
"""

from typing import Any, Literal

from msgspec import Struct, field

# Not `type` statements, since typer and pydantic inspect these at run time.
Outcome = Literal["complete", "blocked", "nothing"]
Capability = Literal["read", "write-workspace", "run-tests", "network", "push"]
Effects = Literal["pure", "workspace", "external"]
DriverName = Literal["claude", "codex", "acp", "builtin", "script", "python"]
ApprovalMode = Literal["ask", "auto", "deny"]
type LimitPolicy = Literal["wait", "park", "fail"]  # "fail" if the user is waiting for the run's answer
Provider = Literal["google", "openai", "openai-responses", "openai-compatible", "anthropic"]
RunKind = Literal["quest", "plan", "sequence", "task", "job", "routing"]  # routing: the CEO picks a workflow
Scalar = bool | int | float | str | None

USER = "you"  # these two chat addresses are reserved, so no seat can have them as its name
EVERYONE = "all"
TOOL_ENTRY_POINT_GROUP = "quest.tools"  # through which packages add tools to the built-in agent


class Spec(Struct, frozen=True, omit_defaults=True):
    pass


class ArtifactSchema(Spec, frozen=True):
    """A JSON Schema that an artifact must match."""

    artifact: str
    source: str  # the schema's file name, as written in the definition
    document: Any


class GateCommand(Spec, frozen=True):
    """A shell command that must succeed in the workspace."""

    run: str
    timeout: int = 600
    capabilities: tuple[Capability, ...] | None = None  # None: no sandbox

    @property
    def shares_network(self) -> bool:
        return self.capabilities is None or "network" in self.capabilities


class GateSpec(Spec, frozen=True):
    """The gate on one member's attempt. Paths are relative to the attempt directory."""

    files: tuple[str, ...] = ()
    non_empty: tuple[str, ...] = ()
    schemas: tuple[ArtifactSchema, ...] = ()
    command: GateCommand | None = None


class ArtifactRef(Spec, frozen=True):
    """An artifact of the earlier level whose id is `stage`, or an input of the run if `stage` is None."""

    path: str
    stage: str | None = None


class Condition(Spec, frozen=True):
    """The test `artifact#pointer == equals`."""

    artifact: ArtifactRef
    pointer: str
    equals: Scalar


class Level(Spec, frozen=True):
    id: str  # unique in the questline, and the name of the level's directory
    title: str
    brief: str
    roster: tuple[str, ...] = ()  # hero or seat names; empty means everyone
    timeout: int = 3600
    retries: int = 1
    accept: GateSpec | None = None
    verify: str | None = None
    tests: Literal["pass", "fail"] | None = None
    read_only: bool = False
    reads: tuple[ArtifactRef, ...] = ()
    writes: tuple[str, ...] = ()
    when: Condition | None = None
    effects: Effects = "workspace"
    capabilities: tuple[Capability, ...] | None = None  # None: no sandbox, and approvals as usual
    on_blocked: Literal["advance", "park"] = "advance"
    on_fail: Literal["block", "stop", "continue", "park"] = "block"
    is_stage: bool = field(default=False, name="fresh")  # a pipeline step; the properties below give its effects
    approval_only: bool = field(default=False, name="asks")  # the user's approval of the brief is the check-in

    @property
    def summary(self) -> str:
        return self.brief.partition("\n")[0]

    @property
    def has_checks(self) -> bool:
        return bool(self.verify or self.tests)

    @property
    def starts_new_conversation(self) -> bool:
        return self.is_stage

    @property
    def includes_recap(self) -> bool:
        """A stage is told only what it declares in `reads`."""
        return not self.is_stage

    @property
    def waits_for_turn_end(self) -> bool:
        """Whether every turn must have ended before the level clears, because its workspace is used next."""
        return self.is_stage or bool(self.verify or self.tests)

    @property
    def may_push(self) -> bool:
        """A stage that declares no capabilities was published with all of them."""
        return self.is_stage if self.capabilities is None else "push" in self.capabilities


class Questline(Spec, frozen=True):
    name: str
    levels: tuple[Level, ...]
    description: str = ""  # part of every hero's prompt
    party: str | None = None
    heroes: tuple[str, ...] = ()  # as written, so `c:3` stays one entry
    fixed: bool = False


class Plan(Struct, frozen=True):
    """The project's draft questline, which the user and the quest master edit."""

    questline: Questline = Questline("Plan", ())
    goal: str = ""
    ready: bool = False
    request_keys: tuple[str, ...] = field(default=(), name="keys")  # of the latest edits, to detect repeats


class ModelService(Spec, frozen=True):
    """Where the built-in agent's model is served. It locates the API key, and never holds it."""

    provider: Provider
    base_url: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    key_path: tuple[str, ...] = field(default=(), name="key_entry")  # JSON keys in the user's config.json
    key_variables: tuple[str, ...] = ()


class ToolGrant(Spec, frozen=True):
    tool: str
    requires_approval: bool = field(name="asks")


class ToolConfig(Spec, frozen=True):
    """The built-in agent's tools for one hero, and their settings."""

    grants: tuple[ToolGrant, ...] = ()
    allowed_repos: tuple[str, ...] = ()
    test_command: str | None = None
    searxng_url: str | None = None


class Agent(Spec, frozen=True):
    """The program that runs a hero's turns."""

    name: str
    driver: DriverName
    command: tuple[str, ...] = ()  # for the python driver: an absolute path or a module, then a function
    model: str | None = None
    service: ModelService | None = None  # this field and the next are for the built-in agent
    tool_config: ToolConfig = field(default=ToolConfig(), name="kit")

    @property
    def account(self) -> str:
        """Agents with the same value share their provider's limits."""
        provider, has_provider, _ = (self.model or "").partition("/")
        provider = (self.service.base_url or self.service.provider) if self.service else has_provider and provider
        return f"{self.name}:{provider}" if provider else self.name


class Hero(Spec, frozen=True):
    name: str
    agent: Agent
    persona: str = ""  # already formatted for a prompt
    is_quest_master: bool = field(default=False, name="master")  # may edit levels
    fallback_agents: tuple[Agent, ...] = ()  # the first that is not limited takes the seat when `agent` is

    @property
    def agents(self) -> tuple[Agent, ...]:
        return (self.agent, *self.fallback_agents)


class Seat(Spec, frozen=True):
    name: str
    hero: Hero

    def is_on_roster(self, roster: tuple[str, ...]) -> bool:
        return not roster or self.name in roster or self.hero.name in roster


class Isolation(Spec, frozen=True):
    """Keeps a run out of the user's checkout, on its own branch."""

    base: str  # the commit that the branch starts from
    per_seat: bool  # one worktree per seat, merged at every level; otherwise one for the run
    setup: str | None = None  # a shell command that prepares a new worktree
    subdirectory: str = field(default="", name="subfolder")  # the project's path within its repository


class CheckSettings(Spec, frozen=True):
    """How the levels' `tests` run, and what protects those and `verify` from being weakened."""

    test_command: str | None = None
    capabilities: tuple[Capability, ...] | None = None  # None: no sandbox
    protected_paths: tuple[str, ...] = ()  # gitignore patterns, besides the conventional ones
    setup: str | None = None  # for the worktree that tests a shared checkout
    head: str | None = None  # the checkout's commit at the start


class Budget(Spec, frozen=True):
    tokens: int | None = None
    wall_clock: int | None = None
    cost: float | None = None  # in US dollars


class RunSpec(Spec, frozen=True):
    kind: RunKind  # for listings and admission; the state machine never reads it
    questline: Questline
    seats: tuple[Seat, ...]
    source: str = ""  # the slug or id of the definition
    goal: str = ""
    open_room: bool = False  # started without a questline, and may adopt one
    isolation: Isolation | None = None
    checks: CheckSettings | None = None  # None if its levels can have neither `tests` nor `read_only`
    budget: Budget = Budget()
    approvals: ApprovalMode = "ask"  # "deny" for an unattended run
    approval_timeout: int = 900
    on_limit: LimitPolicy = "wait"
    max_limit_wait: int = 12 * 3600
    cluster: str | None = None  # the address of the Dask scheduler whose workers run the hosts
    planning: bool = False  # its quest master edits the project's plan, and only reads the workspace
    trigger: str | None = None  # the type of the trigger that started it; None if the user did
    origin: str = "terminal"  # the front end from which the user started it
    deliverable: str | None = None  # the run's main artifact, from the last level that wrote it
    shares_checkout: bool = False  # it only reads the checkout, so it does not queue for it
    push_verb: bool = True  # `quest stage push` needs no approval, so only publishing a sequence may allow it

    @property
    def needs_checkout(self) -> bool:
        """At most one such run is admitted at a time."""
        return self.isolation is None and not self.planning and not self.shares_checkout
