"""Refusing a cost cap that could not be enforced."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bus.errors import UsageError
from bus.prices import compute_cost
from bus.specs import Agent, Seat
from bus.text import TEXT_ENCODING


def require_known_prices(seats: Sequence[Seat]) -> None:
    """A model that the agent selects for itself is checked at its first call."""
    for agent in {agent for seat in seats for agent in seat.hero.agents}:
        model = agent.model or _find_configured_model(agent)
        if model and agent.driver != "claude" and compute_cost(model) is None:  # Claude Code has its own prices
            raise UsageError(
                f"--max-cost cannot be enforced: the model '{model}' of {agent.name} has no known price. "
                "Use --tokens, or another model."
            )


def _find_configured_model(agent: Agent) -> str | None:
    if agent.driver == "codex":
        path = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "config.toml")
        with suppress(OSError, ValueError):  # Codex reports a damaged file itself
            return str(tomllib.loads(path.read_text(TEXT_ENCODING)).get("model", ""))
    return None
