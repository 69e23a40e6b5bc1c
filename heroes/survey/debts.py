"""Old TODOs in hot files, which survive although the code around them keeps changing."""

import re

from bus.errors import QuestError
from bus.system.git import GitError
from bus.text import format_count
from heroes.survey.entry_point import SurveyResult, make_survey_entry_point, require_findings
from heroes.survey.findings import DatedTodo, SurveyFindings, TodoComment
from heroes.survey.formatting import format_date
from heroes.survey.git import ReadOnlyRepository

STALE_TODO_AGE_DAYS = 90
MAX_TODOS_PER_FILE = 200

_BLAME_ENTRY = re.compile(r"(?m)^[0-9a-f]{40,} \d+ (\d+).*\nauthor .*\nauthor-mail .*\nauthor-time (\d+)$")


@make_survey_entry_point
def play(repository: ReadOnlyRepository, findings: SurveyFindings) -> SurveyResult:
    require_findings(findings, "history", "todos")
    # Relative to the last commit, not to today, so that one commit always gives the same report.
    cutoff_time = findings["history"]["last"] - STALE_TODO_AGE_DAYS * 24 * 3600
    dated_todos: list[DatedTodo] = []
    for file in findings["history"]["hot"]:
        if todos := [todo for todo in findings["todos"] if todo["path"] == file["path"]]:
            dated_todos += _blame_todos(repository, file["path"], todos[:MAX_TODOS_PER_FILE])
    debts = sorted((todo for todo in dated_todos if todo["written"] <= cutoff_time), key=lambda todo: todo["written"])
    if not debts:
        return SurveyResult(f"No hot file has a TODO older than {STALE_TODO_AGE_DAYS} days", False, {"debts": []})
    note = f"{format_count(len(debts), 'old TODO')} in hot files, the oldest from {format_date(debts[0]['written'])}"
    return SurveyResult(note, True, {"debts": debts})


def _blame_todos(repository: ReadOnlyRepository, path: str, todos: list[TodoComment]) -> list[DatedTodo]:
    line_ranges = (f"-L{todo['line']},+1" for todo in todos)
    try:
        blame = repository.git("blame", "--line-porcelain", "--no-textconv", "-w", *line_ranges, "--", path)
    except GitError:
        if repository.is_partial_clone():
            raise QuestError("This partial clone lacks the old file contents that are needed to date TODOs.") from None
        raise
    timestamps = {int(line_number): int(timestamp) for line_number, timestamp in _BLAME_ENTRY.findall(blame)}
    return [DatedTodo(todo=todo, written=timestamps[todo["line"]]) for todo in todos]
