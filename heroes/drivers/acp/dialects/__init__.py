"""Vendor-specific behaviour that ACP does not define: startup options, token counts and retry messages."""

from pathlib import Path

from heroes.drivers.acp.dialects.gemini import GeminiDialect
from heroes.drivers.acp.dialects.opencode import OpencodeDialect
from heroes.drivers.acp.dialects.standard import AcpDialect
from heroes.drivers.base import DriverConfig, DriverListener

_DIALECTS_BY_NAME: dict[str, type[AcpDialect]] = {"gemini": GeminiDialect, "opencode": OpencodeDialect}


def create_dialect(config: DriverConfig, listener: DriverListener) -> AcpDialect:
    """Select by the program's name, or by the agent's name if the program is a wrapper."""
    program = Path(config.agent.command[0]).name
    return (_DIALECTS_BY_NAME.get(program) or _DIALECTS_BY_NAME.get(config.agent.name, AcpDialect))(config, listener)
