"""Authorization of a tool call by the level's capabilities, the policy and the user."""

from collections.abc import Callable

from bus.errors import QuestError
from heroes.builtin.bench import Bench, Proposal
from heroes.drivers.base import AgentAction, DriverListener, PermissionDecision

_DENIAL_HINT = "Continue without it, or check in as blocked."


class ToolAuthorizer:
    """Lasts for one turn, in which a denied action is not put to the user again."""

    def __init__(self, bench: Bench, listener: DriverListener) -> None:
        self._confinement, self._listener = bench.confinement, listener
        self._grants = {grant.tool: grant for grant in bench.tool_config.grants}
        self._denials: dict[AgentAction, PermissionDecision] = {}

    def authorize_and_execute(self, tool_name: str, propose: Callable[[], Proposal]) -> str:
        """Request approval until it covers the current proposal, which can change while the user decides."""
        proposal, approved = propose(), None
        while self._needs_approval(tool_name, proposal) and approved != (proposal.detail, proposal.basis):
            self._require_approval(AgentAction("other", tool_name, proposal.detail))
            approved = proposal.detail, proposal.basis
            proposal = propose()
        return proposal.perform()

    def _needs_approval(self, tool_name: str, proposal: Proposal) -> bool:
        """Raises QuestError if the capabilities or the policy forbid `proposal`."""
        if self._confinement and proposal.needs != "read" and not self._confinement.has_capability(proposal.needs):
            raise QuestError(f"This needs the `{proposal.needs}` capability, which the stage lacks. {_DENIAL_HINT}")
        if proposal.approval_mode != "by-policy":
            return proposal.approval_mode == "always"
        if tool_name not in self._grants:
            raise QuestError(f"policy.json does not let you use {tool_name} in the workspace. {_DENIAL_HINT}")
        return self._grants[tool_name].requires_approval

    def _require_approval(self, action: AgentAction) -> None:
        decision = self._denials.get(action) or self._listener.request_approval(action)
        if not decision.allowed:
            self._denials[action] = decision
            message = f"Denied: {decision.reason.rstrip('.')}" if decision.reason else "Denied"
            raise QuestError(f"{message}. {_DENIAL_HINT}")
