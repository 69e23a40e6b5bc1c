"""Restricts the capabilities that a sequence requests to those granted when it was published."""

from collections.abc import Collection

from msgspec.structs import replace

from bus.specs import Capability, Level
from questlines.definitions.levels import CAPABILITIES, normalize_capabilities
from questlines.sequences.compiler import CompiledSequence


def restrict_capabilities(
    compiled: CompiledSequence, granted: Collection[str], *, unsandboxed: bool = False
) -> CompiledSequence:
    """A grant to run `unsandboxed` exceeds all the capabilities together, so it restricts nothing."""
    if unsandboxed:
        return compiled
    allowed, warnings = normalize_capabilities(granted), list[str]()
    levels = tuple(_restrict_level(level, allowed, warnings) for level in compiled.questline.levels)
    return replace(compiled, questline=replace(compiled.questline, levels=levels), restriction_warnings=warnings)


def _restrict_level(level: Level, allowed: tuple[Capability, ...], warnings: list[str]) -> Level:
    def apply_grant(requested: tuple[Capability, ...] | None, subject: str) -> tuple[Capability, ...]:
        denied = [name for name in requested or CAPABILITIES if name not in allowed]
        if requested is not None and not denied:
            return requested
        cause = "asks for more than was granted" if requested else "declares no permissions, so asks for everything"
        effect = f"without {', '.join(denied)}" if denied else "in a sandbox"
        warnings.append(f"{subject} {cause}. It runs {effect}.")
        return tuple(name for name in requested or CAPABILITIES if name in allowed)

    capabilities, gate = apply_grant(level.capabilities, f"Stage '{level.id}'"), level.accept
    if gate and gate.command:
        command_capabilities = apply_grant(gate.command.capabilities, f"The accept command of stage '{level.id}'")
        gate = replace(gate, command=replace(gate.command, capabilities=command_capabilities))
    return replace(level, capabilities=capabilities, accept=gate)
