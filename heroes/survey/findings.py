"""The schema of the `findings.json` that each survey hero writes, keyed by its topic."""

from typing import TypedDict


class FileChurn(TypedDict):
    path: str
    changes: int
    fixes: int
    authors: int
    last: int  # Unix time, like every time here


class HistoryFindings(TypedDict):
    commits: int
    first: int
    last: int
    shallow: bool
    hot: list[FileChurn]  # source files, most changed first
    busy: list[FileChurn]  # tests, documentation and configuration


class TodoComment(TypedDict):
    path: str
    line: int
    tag: str
    text: str


class SourceTestMatches(TypedDict):
    test_files: int
    tested: list[str]
    untested: list[str]


class FileMeasurement(TypedDict):
    path: str
    amount: int


class SizeFindings(TypedDict):
    files: int
    left_out: int  # vendored, generated or binary
    languages: dict[str, int]  # lines of code, largest first
    long: list[FileMeasurement]  # in lines
    heavy: list[FileMeasurement]  # in bytes


class HotspotRisk(TypedDict):
    churn: FileChurn
    untested: bool
    lines: int | None  # only if it is oversized


class DatedTodo(TypedDict):
    todo: TodoComment
    written: int


class SurveyFindings(TypedDict, total=False):
    """A topic is missing if its hero was blocked."""

    history: HistoryFindings
    todos: list[TodoComment]
    tests: SourceTestMatches
    sizes: SizeFindings
    risks: list[HotspotRisk]
    debts: list[DatedTodo]
