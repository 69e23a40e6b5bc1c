"""Hot spots: the files that recent commits change most often, followed through renames."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

from bus.errors import QuestError
from bus.text import format_count
from heroes.survey.entry_point import SurveyResult, make_survey_entry_point
from heroes.survey.findings import FileChurn, HistoryFindings, SurveyFindings
from heroes.survey.git import ReadOnlyRepository
from heroes.survey.inventory import iter_tracked_files

MAX_COMMITS = 1000
BULK_COMMIT_FILE_THRESHOLD = 50  # a commit that edits more files is a reformat or a bulk update, and is ignored
MAX_SOURCE_HOTSPOTS = 15
MAX_NON_SOURCE_HOTSPOTS = 5

_FIX_SUBJECT = re.compile(r"(?i)\b((bug|hot)?fix(e[sd]|ing)?|bug|regression|revert)\b")


class CommitFileChange(NamedTuple):
    status: str  # git's status letter; for a rename, followed by the similarity percentage
    old_path: str
    new_path: str

    @property
    def is_edit(self) -> bool:
        return self.status == "M" or (self.status.startswith("R") and self.status != "R100")


class GitLogEntry(NamedTuple):
    timestamp: int
    author: str
    subject: str
    changes: list[CommitFileChange]


@dataclass
class FileEditHistory:
    current_path: str
    edits: list[GitLogEntry] = field(default_factory=list)  # under all the paths that the file has had


@make_survey_entry_point
def play(repository: ReadOnlyRepository, _: SurveyFindings) -> SurveyResult:
    commits = list(_read_log(repository)) if repository.get_head_commit() else []
    histories = _follow_renames(commits)
    source_files: list[FileChurn] = []
    other_files: list[FileChurn] = []
    for file in iter_tracked_files(repository):
        if file.is_authored and file.path in histories and (edits := histories[file.path].edits):
            (source_files if file.kind == "source" else other_files).append(_measure_churn(file.path, edits))
    history = HistoryFindings(
        commits=len(commits),
        first=min((commit.timestamp for commit in commits), default=0),
        last=max((commit.timestamp for commit in commits), default=0),
        shallow=repository.is_shallow,
        hot=_select_hotspots(source_files, MAX_SOURCE_HOTSPOTS),
        busy=_select_hotspots(other_files, MAX_NON_SOURCE_HOTSPOTS),
    )
    commit_count = format_count(len(commits), "commit")
    if hotspots := history["hot"] or history["busy"]:
        note = f"{hotspots[0]['path']} is the hottest: changed by {hotspots[0]['changes']} of {commit_count}"
    elif repository.is_shallow:
        raise QuestError(f"A shallow clone of {commit_count} shows no hot spots. Run `git fetch --unshallow`.")
    else:
        note = f"No file was changed twice in {commit_count}" if commits else "No commits yet"
    return SurveyResult(note, bool(hotspots), {"history": history})


def _read_log(repository: ReadOnlyRepository) -> Iterator[GitLogEntry]:
    """Yield the latest `MAX_COMMITS` commits, oldest first."""
    # A partial clone lacks the old contents, without which git detects only exact renames.
    renames = "--find-renames=100%" if repository.is_partial_clone() else "--find-renames"
    scope = ("--relative", "--full-history", "HEAD", "--", ".") if repository.is_subdirectory else ("HEAD", "--")
    options = ("-z", "--no-merges", "--reverse", "--name-status", f"--max-count={MAX_COMMITS}", renames)
    fields = iter(repository.git.read_fields("log", "--format=@%at%x00%aN%x00%s", *options, *scope))
    token = next(fields, None)
    while token is not None:
        commit = GitLogEntry(int(token[1:] or 0), next(fields), next(fields), [])
        while (token := next(fields, None)) is not None and not token.startswith("@"):
            status, path = token.strip(), next(fields)
            commit.changes.append(CommitFileChange(status, path, next(fields) if status.startswith("R") else path))
        yield commit


def _follow_renames(commits: list[GitLogEntry]) -> dict[str, FileEditHistory]:
    # An old path keeps its history until a new file takes it, since a side branch may still edit that path.
    histories: dict[str, FileEditHistory] = {}
    for commit in commits:
        is_bulk_commit = sum(change.is_edit for change in commit.changes) > BULK_COMMIT_FILE_THRESHOLD
        for change in commit.changes:
            history = histories.setdefault(change.old_path, FileEditHistory(change.old_path))
            if change.status == "A" and history.current_path != change.new_path:
                histories[change.new_path] = FileEditHistory(change.new_path)
            elif change.old_path != change.new_path:
                history.current_path = change.new_path
                histories[change.new_path] = history
            if change.is_edit and not is_bulk_commit:
                history.edits.append(commit)
    return histories


def _measure_churn(path: str, edits: list[GitLogEntry]) -> FileChurn:
    fix_count = sum(bool(_FIX_SUBJECT.search(commit.subject)) for commit in edits)
    author_count = len({commit.author.casefold() for commit in edits})
    last_timestamp = max(commit.timestamp for commit in edits)
    return FileChurn(path=path, changes=len(edits), fixes=fix_count, authors=author_count, last=last_timestamp)


def _select_hotspots(files: list[FileChurn], limit: int) -> list[FileChurn]:
    """Require two changes and at least the median, so that not every file of a small project is hot."""
    min_changes = max(2, median_low([file["changes"] for file in files] or [0]))
    ranked_files = sorted(files, key=lambda file: (-file["changes"], -file["fixes"], file["path"]))
    return [file for file in ranked_files[:limit] if file["changes"] >= min_changes]
