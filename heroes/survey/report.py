"""The report: all findings on one page, below a list of recommendations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from bus.errors import QuestError
from bus.limits import MB
from bus.text import format_count
from heroes.survey import findings as schema
from heroes.survey.debts import STALE_TODO_AGE_DAYS
from heroes.survey.entry_point import SurveyResult, make_survey_entry_point
from heroes.survey.findings import SurveyFindings
from heroes.survey.formatting import format_code, format_date, format_markdown_table
from heroes.survey.git import ReadOnlyRepository
from heroes.survey.history import BULK_COMMIT_FILE_THRESHOLD
from heroes.survey.path_classification import parse_test_subject
from heroes.survey.sizes import FILE_SIZE_THRESHOLD_BYTES, LINE_COUNT_THRESHOLD
from heroes.survey.todos import TODO_TAGS

_MAX_TABLE_ROWS = 15
_MAX_LIST_ITEMS = 5
_BLOCKED_TEXT = "Not surveyed: its hero was blocked, and `quest status` says why."


@make_survey_entry_point
def play(repository: ReadOnlyRepository, findings: SurveyFindings) -> SurveyResult:
    if not findings:
        raise QuestError("No survey hero left any findings to report.")
    items = [f"{number}. {text}" for number, text in enumerate(_iter_recommendations(findings), 1)]
    is_complete = findings.keys() == SurveyFindings.__annotations__.keys()
    no_items_text = "Nothing stands out." if is_complete else "Nothing stands out in the parts that could be surveyed."
    risks = findings.get("risks", [])
    sections = {
        "Start here": ["\n".join(items) or no_items_text],
        "Hot spots": _render_hotspots(findings["history"], risks) if "history" in findings else None,
        "Old TODOs in hot files": _render_debts(findings["debts"]) if "debts" in findings else None,
        "Open TODOs": _render_todos(findings["todos"]) if "todos" in findings else None,
        "Tests by file name": _render_tests(findings["tests"]) if "tests" in findings else None,
        "Oversized files": _render_sizes(findings["sizes"]) if "sizes" in findings else None,
    }
    blocks = list(_render_header(repository, findings.get("sizes")))
    for title, body in sections.items():
        blocks += [f"## {title}", *(body or [_BLOCKED_TEXT])]
    note = f"The report opens with {format_count(len(items), 'recommendation')}" if items else no_items_text
    return SurveyResult(note, True, "\n\n".join(blocks) + "\n")


def _render_header(repository: ReadOnlyRepository, sizes: schema.SizeFindings | None) -> Iterator[str]:
    yield f"# Survey of {format_code(repository.root.name or '/')}"
    revision = f"at {format_code(head)}" if (head := repository.get_head_commit()) else "before any commit"
    sentences = [f"The tracked files as they are on disk, {revision}."]
    if sizes:
        sentences.append(f"{format_count(sizes['files'], 'file')} in all.")
        if sizes["left_out"]:
            sentences.append(f"Vendored, generated or binary, so checked only for size: {sizes['left_out']:,}.")
        if languages := [f"{name} {line_count:,}" for name, line_count in sizes["languages"].items()]:
            sentences.append(f"Lines of code: {'; '.join(languages[:_MAX_LIST_ITEMS])}.")
    yield " ".join(sentences)
    yield "Scripts wrote this from names, comments and history. It says where to look, not what is wrong."


def _iter_recommendations(findings: SurveyFindings) -> Iterator[str]:
    risks = findings.get("risks", [])[:_MAX_LIST_ITEMS]
    yield from map(_format_risk, risks)
    if debts := findings.get("debts"):
        todo, date = debts[0]["todo"], format_date(debts[0]["written"])
        yield f"Do or delete the {todo['tag']} at {_format_location(todo)}, open in a hot file since {date}."
    if fixmes := [todo for todo in findings.get("todos", []) if todo["tag"] == "FIXME"]:
        yield f"Triage {format_count(len(fixmes), 'FIXME')}, starting at {_format_location(fixmes[0])}."
    if (tests := findings.get("tests")) and tests["untested"] and not (tests["tested"] or tests["test_files"]):
        yield f"Write a first test: none was found for {format_count(len(tests['untested']), 'source file')}."
    elif tests and len(tests["untested"]) > len(tests["tested"]) and not risks:
        directory, names = _group_by_directory(tests["untested"])[0]
        yield f"Check the tests of {directory}: none is named after {format_count(len(names), 'file')} there."
    if sizes := findings.get("sizes"):
        long_files = [file for file in sizes["long"] if parse_test_subject(PurePosixPath(file["path"])) is None]
        if long_files and not any(risk["lines"] for risk in risks):
            yield f"Consider splitting {format_code(long_files[0]['path'])}: {long_files[0]['amount']:,} lines long."
        for file in sizes["heavy"][:1]:
            yield f"Check that {format_code(file['path'])} ({_format_size(file['amount'])}) belongs in git."


def _format_risk(risk: schema.HotspotRisk) -> str:
    churn = risk["churn"]
    clauses = [f"changed {churn['changes']} times"]
    if churn["fixes"]:
        clauses.append(f"{churn['fixes']} of them to fix something")
    if risk["lines"]:
        clauses.append(f"{risk['lines']:,} lines long")
    if risk["untested"]:
        clauses.append("and no test is named after it")
    action = "Check the tests of" if risk["untested"] else "Consider splitting"
    return f"{action} {format_code(churn['path'])}: {', '.join(clauses)}."


def _render_hotspots(history: schema.HistoryFindings, risks: list[schema.HotspotRisk]) -> Iterator[str]:
    if not history["commits"]:
        yield "There are no commits yet."
        return
    period = f"{format_date(history['first'])} to {format_date(history['last'])}"
    exclusions = f"Merges and commits that edit over {BULK_COMMIT_FILE_THRESHOLD} files count for no file."
    yield f"From the latest {format_count(history['commits'], 'commit')}, {period}. {exclusions}"
    if history["shallow"]:
        yield "This clone is shallow: earlier changes are missing, and a TODO may be older than it seems."
    warnings = {risk["churn"]["path"]: _format_warnings(risk) for risk in risks}
    rows = []
    for file in history["hot"]:
        counts = file["changes"], file["fixes"], file["authors"]
        rows.append((format_code(file["path"]), *counts, format_date(file["last"]), warnings.get(file["path"], "")))
    headings = ("Source file", "Changes", "Fixes", "Authors", "Last change", "Also")
    yield format_markdown_table(headings, rows) if rows else "No source file was changed twice."
    if other_files := [f"{format_code(file['path'])} ({file['changes']})" for file in history["busy"]]:
        yield f"Most changed among tests, documentation and configuration: {', '.join(other_files)}."


def _format_warnings(risk: schema.HotspotRisk) -> str:
    conditions = {"no test by name": risk["untested"], "oversized": risk["lines"]}
    return ", ".join(warning for warning, applies in conditions.items() if applies)


def _render_debts(debts: list[schema.DatedTodo]) -> list[str]:
    if not debts:
        return [f"No hot file has a TODO older than {STALE_TODO_AGE_DAYS} days."]
    summary = f"Written at least {STALE_TODO_AGE_DAYS} days before the last commit, in files that keep changing."
    rows = [(format_date(debt["written"]), *_format_todo_cells(debt["todo"])) for debt in debts]
    return [summary, *_render_table(("Since", "Where", "Note"), rows)]


def _render_todos(todos: list[schema.TodoComment]) -> Iterator[str]:
    if not todos:
        yield "There are none."
        return
    tag_counts, path_counts = Counter(todo["tag"] for todo in todos), Counter(todo["path"] for todo in todos)
    totals = ", ".join(f"{tag_counts[tag]:,} {tag}" for tag in TODO_TAGS if tag_counts[tag])
    yield f"{totals}, in {format_count(len(path_counts), 'file')}."
    if len(todos) > _MAX_TABLE_ROWS:
        files = (f"{format_code(path)} ({count:,})" for path, count in path_counts.most_common(_MAX_LIST_ITEMS))
        yield f"Most are in {', '.join(files)}."
    sorted_todos = sorted(todos, key=lambda todo: (not todo["text"], TODO_TAGS.index(todo["tag"])))
    yield from _render_table(("Where", "Note"), [_format_todo_cells(todo) for todo in sorted_todos])


def _render_tests(tests: schema.SourceTestMatches) -> list[str]:
    tested_count, source_count = len(tests["tested"]), len(tests["tested"]) + len(tests["untested"])
    if not source_count:
        return ["There are no source files to match with tests."]
    summary = (
        f"{tested_count:,} of {format_count(source_count, 'source file')} ({tested_count / source_count:.0%}) "
        f"matched a test by name, among {format_count(tests['test_files'], 'test file')}. This is not coverage: "
        "code that is tested only through other files counts as unmatched."
    )
    tested_names = dict(_group_by_directory(tests["tested"]))
    rows = [
        (directory, len(tested_names.get(directory, ())), len(names), ", ".join(map(format_code, names[:3])))
        for directory, names in _group_by_directory(tests["untested"])
    ]
    return [summary, *_render_table(("Directory", "Matched", "Unmatched", "Such as"), rows)]


def _group_by_directory(paths: list[str]) -> list[tuple[str, list[str]]]:
    """Return each directory as a code span, with its file names. The one with the most files is first."""
    groups: dict[str, list[str]] = {}
    for path in map(PurePosixPath, paths):
        groups.setdefault(format_code(f"{path.parent}/"), []).append(path.name)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def _render_sizes(sizes: schema.SizeFindings) -> Iterator[str]:
    yield f"Code over {LINE_COUNT_THRESHOLD:,} lines: {format_count(len(sizes['long']), 'file')}."
    yield from _render_table(("File", "Lines"), [(format_code(file["path"]), file["amount"]) for file in sizes["long"]])
    rows = [(format_code(file["path"]), _format_size(file["amount"])) for file in sizes["heavy"]]
    yield f"Anything over {FILE_SIZE_THRESHOLD_BYTES // MB} MB: {format_count(len(rows), 'file')}."
    yield from _render_table(("File", "Size"), rows)


def _render_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    if rows:
        yield format_markdown_table(headings, rows[:_MAX_TABLE_ROWS])
    if len(rows) > _MAX_TABLE_ROWS:
        yield f"And {len(rows) - _MAX_TABLE_ROWS:,} more."


def _format_location(todo: schema.TodoComment) -> str:
    return format_code(f"{todo['path']}:{todo['line']}")


def _format_todo_cells(todo: schema.TodoComment) -> tuple[str, str]:
    return _format_location(todo), format_code(f"{todo['tag']} {todo['text']}".rstrip())


def _format_size(size_bytes: int) -> str:
    return f"{size_bytes / MB:,.1f} MB"
