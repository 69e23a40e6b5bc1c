"""What a hero may do without approval: access its own files, and run the toolkit's verbs.

Commands are matched against a small grammar that sh, bash and zsh all interpret identically.
Any command outside it needs the user's approval, however harmless it is.
"""

import os
import re
from pathlib import Path

from heroes.drivers.base import AgentAction, DriverConfig

# Editing these would change what git, quest or an agent runs later, or which actions need approval.
PROTECTED_CONFIG_NAMES = frozenset(
    {".git", ".crystl", ".agents", ".mcp.json"}
    | {".claude", ".claude.json", ".codex", ".gemini", ".opencode", "opencode.json", "opencode.jsonc"}
)

_WHITESPACE = r"(?:[ \t]|\\\n)+"
# Bare characters, 'anything', "anything that does not expand", or an escaped character.
_SHELL_WORD = r"""(?:[\w@%+:,./-]|(?<![ \t\n])=|'[^']*'|"(?:[^"$`\\]|\\.)*"|\\[^\n])+"""
_VERB_NAME = r"(?:quest_(?:level|msg|inbox|claim)|(?:quest|crystl)[ \t]+stage)(?=[ \t\n;&]|\Z)"
_VERB_COMMAND = re.compile(rf"{_VERB_NAME}(?:{_WHITESPACE}{_SHELL_WORD})*[ \t]*", re.DOTALL)
_SIMPLE_COMMAND = re.compile(rf"{_SHELL_WORD}(?:{_WHITESPACE}{_SHELL_WORD})*", re.DOTALL)
_HEREDOC_START = re.compile(r"""<<[ \t]*(['"])(\w+)\1[ \t]*\n""")
_COMMAND_SEPARATOR = re.compile(r"(?:&&|;|\n|\Z)[ \t\n]*")
_SHELL_WRAPPER = re.compile(rf"(?:/bin/|/usr/bin/)?(?:ba|z)?sh -l?c ({_SHELL_WORD})", re.DOTALL)
_QUOTED_SEGMENT = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)""", re.DOTALL)


def is_auto_approved(action: AgentAction, config: DriverConfig) -> bool:
    if action.needs_user:
        return False
    if action.kind == "shell":
        return _contains_only_verbs(_unwrap_command(action.detail.strip(" \t\n")))
    if action.kind in ("edit", "read") and action.paths:
        return all(_is_path_allowed(path, config, is_edit=action.kind == "edit") for path in action.paths)
    return False


def list_protected_paths(config: DriverConfig) -> list[Path]:
    """Return what an agent's own sandbox must keep read-only, besides the settings of that agent and of git."""
    paths = (config.workspace / name for name in sorted(PROTECTED_CONFIG_NAMES - {".git"}))
    return [path for path in paths if path.name == ".crystl" or path.exists()]


def split_simple_command(command: str) -> tuple[str, ...]:
    """Return the words of `command`, or none if a shell would do more than run one program with them."""
    command = _unwrap_command(command.strip(" \t\n"))
    if not _SIMPLE_COMMAND.fullmatch(command):
        return ()
    return tuple(_QUOTED_SEGMENT.sub(_unquote_segment, word) for word in re.findall(_SHELL_WORD, command, re.DOTALL))


def _is_path_allowed(path: str, config: DriverConfig, *, is_edit: bool) -> bool:
    literal_path, literal_roots = config.workspace / path, [config.workspace, *config.writable_directories]
    # Agents differ on whether ~ expands, and on whether .. applies before or after symlinks.
    if path.startswith("~") or ".." in literal_path.parts:
        return False
    try:
        real_path = Path(os.path.realpath(literal_path, strict=os.path.ALLOW_MISSING))
    except OSError, ValueError:  # a symlink loop, or an invalid file name
        return False
    real_roots = [root.resolve() for root in literal_roots]
    if not any(real_path.is_relative_to(root) for root in real_roots):
        return False
    if not is_edit:
        return True
    if real_path.is_relative_to(config.toolkit_directory.resolve()):
        return False
    # A protected directory may itself be a symlink to an ordinary name, so check both paths.
    names = _get_relative_parts(real_path, real_roots) + _get_relative_parts(literal_path, literal_roots + real_roots)
    return PROTECTED_CONFIG_NAMES.isdisjoint(map(str.casefold, names))


def _get_relative_parts(path: Path, roots: list[Path]) -> tuple[str, ...]:
    """Return the components of `path` below the innermost of the `roots` that contains it."""
    return min((path.relative_to(root).parts for root in roots if path.is_relative_to(root)), key=len, default=())


def _unwrap_command(command: str) -> str:
    if not (wrapper := _SHELL_WRAPPER.fullmatch(command)):
        return command
    # Not shlex.split: it keeps the backslash of \$ between double quotes, where a shell drops it.
    return _QUOTED_SEGMENT.sub(_unquote_segment, wrapper[1]).strip(" \t\n")


def _unquote_segment(segment: re.Match[str]) -> str:
    single_quoted, double_quoted, escaped = segment.groups()
    if double_quoted is not None:
        return re.sub(r'\\(?:([$`"\\])|\n)', r"\1", double_quoted)
    return escaped or single_quoted


def _contains_only_verbs(script: str) -> bool:
    offset = 0
    while verb := _VERB_COMMAND.match(script, offset):
        offset = verb.end()
        if heredoc := _HEREDOC_START.match(script, offset):
            if not (terminator := re.compile(rf"^{heredoc[2]}$", re.MULTILINE).search(script, heredoc.end())):
                return False
            offset = terminator.end()
        if not (separator := _COMMAND_SEPARATOR.match(script, offset)):
            return False
        offset = separator.end()
        if offset == len(script):
            return "\0" not in script
    return False
