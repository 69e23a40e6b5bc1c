"""`policy.json`: the built-in agent's tools for each hero, and which of them require approval."""

lazy from importlib.metadata import entry_points

from pydantic import Field

from bus.specs import TOOL_ENTRY_POINT_GROUP, ToolGrant
from questlines.documents.field_types import CaseInsensitive, OneOrMany, SingleLineText
from questlines.documents.names import normalize_name, report_unknown_name
from questlines.documents.nodes import DocumentNode, quote_text
from questlines.documents.validation import DocumentModel

_ANY_HERO = "*"
_READER, _WRITER, _TESTS, _SEARCH, _GIT = "repo_reader", "repo_writer", "test_runner", "web_search", "git_ops"
_REQUIRES_APPROVAL = {_READER: False, _WRITER: True, _TESTS: False, _SEARCH: False, _GIT: True}
_ALLOWED_TOOLS = {
    "ads-manager": [_READER, _SEARCH],
    "analytics": [_READER],
    "architect": [_READER, _WRITER, _SEARCH],
    "ceo": [_READER],
    "content": [_READER, _WRITER, _SEARCH],
    "developer": [_READER, _WRITER, _TESTS, _GIT],
    "devops": [_READER, _WRITER, _TESTS, _GIT],
    "quest-master": [_READER],
    "research": [_READER, _SEARCH],
    "reviewer": [_READER, _TESTS],
    "sales-assistant": [_READER, _SEARCH],
    "seo": [_READER, _SEARCH],
    "tester": [_READER, _WRITER, _TESTS],
    _ANY_HERO: [_READER, _WRITER, _TESTS, _GIT],
}


class HeroPolicyRule(DocumentModel):
    allowed_tools: OneOrMany[CaseInsensitive[SingleLineText]] | None = None


class ToolPolicyRule(DocumentModel):
    requires_approval: bool | None = None


class ToolPolicyDefinition(DocumentModel):
    agents: dict[str, HeroPolicyRule] = Field(default_factory=dict)
    tools: dict[str, ToolPolicyRule] = Field(default_factory=dict)


class ToolPolicy:
    def __init__(self, *roots: DocumentNode) -> None:
        """Each document in `roots` overrides the defaults and the documents before it."""
        self._allowed_tools, self._requires_approval = dict(_ALLOWED_TOOLS), dict(_REQUIRES_APPROVAL)
        for root in roots:
            definition = ToolPolicyDefinition.from_node(root)
            for hero, hero_rule in definition.agents.items():
                if hero_rule.allowed_tools is not None:
                    self._allowed_tools[normalize_name(hero)] = hero_rule.allowed_tools
                    for index, tool in enumerate(hero_rule.allowed_tools):
                        _check_tool_name(tool, root / "agents" / hero / "allowed_tools" / index)
            for key, tool_rule in definition.tools.items():
                _check_tool_name(tool := key.strip().lower(), root / "tools" / key)
                if tool_rule.requires_approval is not None:
                    self._requires_approval[tool] = tool_rule.requires_approval

    def get_grants(self, hero: str) -> tuple[ToolGrant, ...]:
        tools = self._allowed_tools.get(normalize_name(hero), self._allowed_tools[_ANY_HERO])
        return tuple(ToolGrant(tool, self._requires_approval.get(tool, True)) for tool in dict.fromkeys(tools))


def _check_tool_name(name: str, node: DocumentNode) -> None:
    if name in _REQUIRES_APPROVAL:  # scanning the entry points is slow
        return
    tools = [*_REQUIRES_APPROVAL, *sorted(map(str.lower, entry_points(group=TOOL_ENTRY_POINT_GROUP).names))]
    if name not in tools:
        remedy = f"Use {', '.join(tools)}, or install the package that adds it."
        report_unknown_name(node, f"There is no tool named {quote_text(name)}.", name, tools, remedy)
