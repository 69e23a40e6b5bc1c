"""Open TODOs: comments marked TODO, FIXME, HACK or XXX in the project's own files."""

import re
from collections.abc import Iterator

from bus.limits import MB
from bus.text import decode_text, format_count, to_single_line
from heroes.survey.entry_point import SurveyResult, make_survey_entry_point
from heroes.survey.findings import SurveyFindings, TodoComment
from heroes.survey.git import ReadOnlyRepository
from heroes.survey.inventory import TrackedFile, iter_tracked_files

TODO_TAGS = ("FIXME", "XXX", "HACK", "TODO")  # most urgent first
_MAX_FILE_BYTES = 1 * MB
_MAX_LINE_CHARACTERS = 500  # a longer line is data

_TAG = re.compile(rf"(?<![\w.$])(?<!\w/)({'|'.join(TODO_TAGS)}|(?i:todo|fixme)(?=:))(?![\w/]|[-.]\w)")
_STRING_LITERAL = re.compile(r"""(?<!")"(?:\\.|[^"\\])+"|`[^`]*`|(?<![\w&<])'(?:\\.|[^'\\])+'""")
_COMMENT_START = re.compile(r'#|(?<!:)//|/\*|<!--|\(\*|(?:^|\s)--\s|^\s*(?:[*;%]|--|\.\.\s|"""|REM\b)')
_COMMENT_END = re.compile(r'(\*/\}?|-->|\*\)|#\}|""")$')
_HEADING_PREFIX = re.compile(r"#+\s*")
_PUNCTUATION = re.compile(r"[\W_]*")


@make_survey_entry_point
def play(repository: ReadOnlyRepository, _: SurveyFindings) -> SurveyResult:
    files = (file for file in iter_tracked_files(repository) if file.is_authored and file.size_bytes <= _MAX_FILE_BYTES)
    todos = [todo for file in files for todo in _iter_todos(file)]
    file_count = format_count(len({todo["path"] for todo in todos}), "file")
    note = f"{format_count(len(todos), 'open TODO')} in {file_count}" if todos else "No open TODOs"
    return SurveyResult(note, bool(todos), {"todos": todos})


def _iter_todos(file: TrackedFile) -> Iterator[TodoComment]:
    # Not text mode: the line numbers go to `git blame`, for which only LF ends a line.
    if not _may_contain_tag(content := decode_text(file.absolute_path.read_bytes())):
        return
    for line_number, line in enumerate(content.split("\n"), start=1):
        if len(line) <= _MAX_LINE_CHARACTERS and _may_contain_tag(line) and (tag := _find_tag(line, file.path)):
            text = _COMMENT_END.sub("", line[tag.end() :].rstrip()).lstrip(":-.!, \t")
            yield TodoComment(path=file.path, line=line_number, tag=tag[1].upper(), text=to_single_line(text))


def _may_contain_tag(text: str) -> bool:
    """A prefilter that is much faster than `_TAG`, and rejects nearly every file."""
    uppercase_text = text.upper()
    return any(tag in uppercase_text for tag in TODO_TAGS)


def _find_tag(line: str, path: str) -> re.Match[str] | None:
    """Return the tag if `line` uses it to mark work, and not if it only mentions or quotes it."""
    masked_line = _STRING_LITERAL.sub(lambda literal: "s" * len(literal[0]), line)
    for tag in _TAG.finditer(masked_line):
        prefix, is_label = masked_line[: tag.start()], masked_line.startswith((":", "("), tag.end())
        if path.endswith(".md") and _HEADING_PREFIX.fullmatch(prefix) and not is_label:
            continue
        if comment := _COMMENT_START.search(prefix):
            if _PUNCTUATION.fullmatch(prefix, comment.end()) or (is_label and tag[1].isupper()):
                return tag
        elif is_label and tag[1].isupper() and _PUNCTUATION.fullmatch(prefix):  # in documentation or a docstring
            return tag
    return None
