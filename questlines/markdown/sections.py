"""Splits markdown into a preamble and one section per `##` heading, preserving the source text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from bus import limits

_MAX_LINES_MESSAGE = f"The file is over the limit of {limits.MAX_MARKDOWN_LINES:,} lines. Shorten it."
_MAX_LEVELS_MESSAGE = f"There are more levels than the limit of {limits.MAX_LEVELS:,}. Split the questline."
_MAX_NESTING = 100
_LEVEL_HEADING = re.compile(r"^ {0,3}##[ \t]", re.MULTILINE)
_LEVEL_FENCE = re.compile(r"\s*(```|~~~)+ *level *$", re.MULTILINE | re.IGNORECASE)
_HEADING_WITHOUT_SPACE = re.compile(r"^##[^# \t\n]", re.MULTILINE)
_NO_BREAK_NAME_PREFIX = "#\N{NO-BREAK SPACE}"  # what macOS types if Option is still held after `#`


@dataclass
class MarkdownStructureError(Exception):
    """The boundaries between levels are ambiguous."""

    line: int
    message: str


@dataclass
class MarkdownSection:
    heading: str | None
    line: int
    level_blocks: list[tuple[int, str]] = field(default_factory=list)  # each `level` block's first line and YAML
    body_lines: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join(self.body_lines).strip()


def split_sections(text: str) -> list[MarkdownSection]:
    """Return the preamble, whose heading is its first `#` heading, followed by the levels."""
    if text.count("\n") > limits.MAX_MARKDOWN_LINES:
        raise MarkdownStructureError(1, _MAX_LINES_MESSAGE)
    lines, sections, consumed_count = text.split("\n"), [MarkdownSection(None, 1)], 0
    for token, content, start, end in _iter_blocks(text):
        section = sections[-1]
        name = content if token.markup == "#" else None
        if token.type == "paragraph_open" and lines[start].startswith(_NO_BREAK_NAME_PREFIX):
            name, end = lines[start][1:].strip(), start + 1
        if _is_level_block(token):
            section.level_blocks.append((start + 2, token.content))
        elif name is not None and section.heading is None:
            section.heading, section.line = name, start + 1
        elif token.markup == "##":
            sections.append(MarkdownSection(content, start + 1))
        else:
            continue
        section.body_lines += lines[consumed_count:start]
        consumed_count = end
    sections[-1].body_lines += lines[consumed_count:]
    return sections


def _iter_blocks(text: str) -> Iterator[tuple[Token, str, int, int]]:
    """Yield each top-level block's opening token, inline content and range of line indexes."""
    tokens = _get_parser().parse(f"{text}\n", {"level_count": 0})
    for token, next_token in zip(tokens, tokens[1:] + tokens[-1:], strict=True):
        if token.map is None:
            continue
        start, end = token.map
        if token.level >= _MAX_NESTING - 1:  # at this depth the parser skips the rest of the file
            raise MarkdownStructureError(start + 1, "This list is nested too deeply. Flatten it.")
        if token.level == 0:
            _check_block(token, next_token.content, start + 1, end - start)
            yield token, next_token.content, start, end


def _check_block(token: Token, content: str, line: int, line_count: int) -> None:
    """Reject valid markdown that would silently drop a level or its settings."""
    if _hides_level(token, line_count):
        kind = "code block" if token.type == "fence" else "comment"
        raise MarkdownStructureError(line, f"This {kind} is not closed, and hides what follows. Close it.")
    if token.type == "paragraph_open" and (match := _HEADING_WITHOUT_SPACE.search(content)):
        line += content.count("\n", 0, match.start())
        raise MarkdownStructureError(line, "To start a level, put an ordinary space after `##`. Or write `\\##`.")
    if token.type == "code_block" and _LEVEL_FENCE.match(token.content):
        raise MarkdownStructureError(line, "This `level` block is indented, so it would be ignored. Unindent it.")


def _is_level_block(token: Token) -> bool:
    return token.type == "fence" and "level" in token.info.lower().split()


def _hides_level(token: Token, line_count: int) -> bool:
    if token.type == "html_block":
        return "-->" not in token.content and bool(_LEVEL_HEADING.search(token.content))
    if token.type != "fence":
        return False
    if line_count == token.content.count("\n") + 1:  # there is no closing fence
        return _is_level_block(token) or bool(_LEVEL_HEADING.search(token.content))
    # The closing fence may belong to a later `level` block.
    return bool(re.search(rf"^{token.markup}+ *level *$", token.content, re.MULTILINE | re.IGNORECASE))


@cache
def _get_parser() -> MarkdownIt:
    """Enable only the rules that decide whether `##` starts a level, which excludes setext headings."""
    parser = MarkdownIt("zero", {"maxNesting": _MAX_NESTING, "html": True}).disable(["inline", "text_join"])
    parser.enable(["code", "fence", "hr", "list", "html_block", "heading"])
    parser.block.ruler.at("html_block", _parse_comment, {"alt": ["paragraph"]})
    parser.block.ruler.at("heading", _parse_heading, {"alt": ["paragraph"]})
    return parser


def _parse_comment(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """An HTML comment hides a level. Other tags, which are common in prompts, do not."""
    is_comment = state.src.startswith("<!--", state.bMarks[start] + state.tShift[start])
    return is_comment and rules_block.html_block(state, start, end, silent)


def _parse_heading(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Apply the standard heading rule, and stop parsing as soon as `MAX_LEVELS` is exceeded."""
    is_heading = rules_block.heading(state, start, end, silent)
    if is_heading and not silent and state.level == 0 and state.tokens[-1].markup == "##":
        state.env["level_count"] += 1
        if state.env["level_count"] > limits.MAX_LEVELS:
            raise MarkdownStructureError(start + 1, _MAX_LEVELS_MESSAGE)
    return is_heading
