"""The keys of a hero file, and the persona prompt that is built from them."""

from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from questlines.documents import field_types as fields
from questlines.documents.nodes import DocumentNode
from questlines.documents.validation import DocumentModel

# A score between these describes any agent, so it adds nothing to the prompt.
_MAX_LOW_SCORE, _MIN_HIGH_SCORE = 3, 8
_LOW_SCORE_HABITS = {
    "strength": "Cut a hard problem into small steps, and ask for help early.",
    "intelligence": "Take the plain approach, and let tests find the edge cases.",
    "wisdom": "Decide and move on, without waiting for certainty.",
    "dexterity": "Do one thing at a time, and check it before the next.",
}
_HIGH_SCORE_HABITS = {
    "strength": "Stay with a hard problem until it is solved.",
    "intelligence": "Think through edge cases and consequences before you act.",
    "wisdom": "Weigh the risks, and check an assumption before you build on it.",
    "dexterity": "Work quickly, in small and precise changes.",
}

StatScore = Annotated[int, Field(ge=1, le=10), fields.INTEGER_COERCION]


class LenientDocumentModel(DocumentModel):
    """Ignores unknown keys, because other programs write hero files with their own keys."""

    model_config = ConfigDict(extra="ignore")

    @classmethod
    def report_misspellings(cls, node: DocumentNode) -> None:
        if not isinstance(node.value, dict):
            return
        unset_keys = cls.get_field_types().keys() - node.value.keys()
        for key in node.value.keys() - cls.get_field_types().keys():
            for suggestion in get_close_matches(key[:40].strip().lower(), unset_keys, n=1, cutoff=0.8):
                (node / key).report_problem(f"There is no such key. Did you mean '{suggestion}'?")


class PersonaStats(LenientDocumentModel):
    strength: StatScore | None = None
    intelligence: StatScore | None = None
    wisdom: StatScore | None = None
    dexterity: StatScore | None = None

    @property
    def behavior_instructions(self) -> list[str]:
        return [
            (_LOW_SCORE_HABITS if score <= _MAX_LOW_SCORE else _HIGH_SCORE_HABITS)[stat]
            for stat, score in self
            if score and not _MAX_LOW_SCORE < score < _MIN_HIGH_SCORE
        ]


def _coerce_argv(command: Any) -> Any:
    return fields.to_shell_argv(command) if isinstance(command, str) else command


class HeroDefinition(LenientDocumentModel):
    role_name: fields.StrippedText = ""
    instructions: fields.OneOrMany[fields.StrippedText] = Field(default_factory=list)
    personality: fields.OneOrMany[fields.StrippedText] = Field(default_factory=list)
    charter: fields.OneOrMany[fields.StrippedText] = Field(default_factory=list)
    guardrail: fields.OneOrMany[fields.StrippedText] = Field(default_factory=list)
    stats: PersonaStats = Field(default_factory=PersonaStats)
    hero: fields.StrippedText = ""  # a portrait's name; accepted and unused
    agent: fields.StrippedText = ""
    model: fields.StrippedText = ""
    size: fields.ModelSize | None = None
    fallback_agents: fields.OneOrMany[fields.SingleLineText] | None = None  # replaces those in config.json
    command: Annotated[fields.Argv, BeforeValidator(_coerce_argv)] | None = None
    python: fields.ShellCommand | None = None

    @property
    def summary(self) -> str:
        """The first sentence of the instructions, charter or personality."""
        text = next(filter(None, (*self.instructions, *self.charter, *self.personality)), "")
        sentence, period, _ = text.partition("\n")[0].partition(". ")
        return sentence + period.strip()

    @property
    def persona(self) -> str:
        sections = (
            _format_section("Role", [self.role_name]),
            *self.instructions,
            _format_section("Personality", self.personality),
            _format_section("Charter", self.charter),
            _format_section("Guardrail", self.guardrail),
            _format_section("Habits", [" ".join(self.stats.behavior_instructions)]),
        )
        return "\n".join(filter(None, sections))


def _format_section(label: str, items: list[str]) -> str:
    items = list(filter(None, items))
    if len(items) > 1:
        return "\n- ".join((f"{label}:", *items))
    return f"{label}: {items[0]}" if items else ""
