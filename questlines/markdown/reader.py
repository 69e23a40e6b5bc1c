"""Parses a markdown questline into the keys of the JSON format."""

import re
from typing import Any

from questlines.documents.nodes import DocumentNode
from questlines.documents.problems import Problem
from questlines.documents.yaml_reader import LineNumberMap, parse_yaml
from questlines.markdown.sections import MarkdownSection, MarkdownStructureError, split_sections

_FRONT_MATTER_START = re.compile(r"\s*^---[ \t]*\n", re.MULTILINE)
_FRONT_MATTER_END = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)


def parse_markdown(text: str, file: str, problems: list[Problem]) -> DocumentNode | None:
    """Return the root node, or None if `text` cannot be split into levels."""
    line_numbers = LineNumberMap()
    root = DocumentNode(file, problems, None, line_numbers)
    try:
        data, body = _parse_front_matter(text, root, line_numbers)
        preamble, *sections = split_sections(body)
    except MarkdownStructureError as error:
        problems.append(Problem(file, error.line, error.message))
        return None
    for line, _ in preamble.level_blocks:
        problems.append(Problem(file, line - 1, "This `level` block is in no level. Move it under a `##`."))
    if "levels" in data:
        (root / "levels").report_problem("In markdown, each level is a `## Title` section. Remove this key.")
    _merge_section(data, preamble, root / "name", root / "description", line_numbers)
    numbered = enumerate(sections)
    data["levels"] = [_parse_level(section, root / "levels" / index, line_numbers) for index, section in numbered]
    return DocumentNode(file, problems, data, line_numbers)


def _parse_front_matter(text: str, root: DocumentNode, line_numbers: LineNumberMap) -> tuple[dict[str, Any], str]:
    """Return the front matter's keys, and `text` with it blanked out so that line numbers are preserved."""
    if not (opening := _FRONT_MATTER_START.match(text)):
        return {}, text
    line = opening[0].count("\n")
    if not (closing := _FRONT_MATTER_END.search(text, opening.end())):
        raise MarkdownStructureError(line, "This front matter is not closed. End it with a line of `---`.")
    data = parse_yaml(text[opening.end() : closing.start()], line + 1, root, line_numbers)
    return data, "\n" * text.count("\n", 0, closing.end()) + text[closing.end() :]


def _parse_level(section: MarkdownSection, node: DocumentNode, line_numbers: LineNumberMap) -> dict[str, Any]:
    line_numbers[node.key_path] = section.line
    data: dict[str, Any] = {}
    if section.level_blocks:
        (line, yaml_text), *extra_blocks = section.level_blocks
        data = parse_yaml(yaml_text, line, node, line_numbers)
        for line, _ in extra_blocks:
            message = "This level already has a `level` block. Merge the two, or add a `## Title` between."
            node.problems.append(Problem(node.file, line - 1, message))
    _merge_section(data, section, node / "title", node / "brief", line_numbers)
    return data


def _merge_section(
    data: dict[str, Any], section: MarkdownSection, title: DocumentNode, body: DocumentNode, line_numbers: LineNumberMap
) -> None:
    """Add the heading and text of `section` to `data` under the keys of `title` and `body`, unless YAML set them."""
    title_key, body_key = str(title.key_path[-1]), str(body.key_path[-1])
    if title_key not in data:
        data[title_key] = section.heading
        line_numbers[title.key_path] = section.line
    if body_key not in data:
        data[body_key] = section.text
    elif section.text:
        body.report_problem("This is given both as a key and as text below it. Keep one.")
