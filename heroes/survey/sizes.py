"""Oversized files: code by its line count, and any file by its size."""

from collections import Counter
from pathlib import Path

from bus.limits import MB
from bus.text import format_count
from heroes.survey.entry_point import SurveyResult, make_survey_entry_point
from heroes.survey.findings import FileMeasurement, SizeFindings, SurveyFindings
from heroes.survey.git import ReadOnlyRepository
from heroes.survey.inventory import iter_tracked_files

LINE_COUNT_THRESHOLD = 1000
FILE_SIZE_THRESHOLD_BYTES = 1 * MB


@make_survey_entry_point
def play(repository: ReadOnlyRepository, _: SurveyFindings) -> SurveyResult:
    files = list(iter_tracked_files(repository))
    lines_by_path, lines_by_language = Counter[str](), Counter[str]()
    for file in files:
        if file.is_authored and file.language:
            lines_by_path[file.path] = _count_lines(file.absolute_path)
            lines_by_language[file.language] += lines_by_path[file.path]
    sizes = SizeFindings(
        files=len(files),
        left_out=sum(not file.is_authored for file in files),
        languages=dict(lines_by_language.most_common()),
        long=_select_above(LINE_COUNT_THRESHOLD, lines_by_path),
        heavy=_select_above(FILE_SIZE_THRESHOLD_BYTES, Counter({file.path: file.size_bytes for file in files})),
    )
    notes = []
    if sizes["long"]:
        notes.append(f"{format_count(len(sizes['long']), 'code file')} over {LINE_COUNT_THRESHOLD:,} lines")
    if sizes["heavy"]:
        notes.append(f"{format_count(len(sizes['heavy']), 'file')} over {FILE_SIZE_THRESHOLD_BYTES // MB} MB")
    note = ", ".join(notes) or f"Nothing oversized in {format_count(len(files), 'tracked file')}"
    return SurveyResult(note, bool(notes), {"sizes": sizes})


def _count_lines(path: Path) -> int:
    newline_count, ends_with_newline = 0, True
    with path.open("rb") as file:
        while block := file.read(MB):
            newline_count += block.count(b"\n")
            ends_with_newline = block.endswith(b"\n")
    return newline_count if ends_with_newline else newline_count + 1


def _select_above(threshold: int, amounts: Counter[str]) -> list[FileMeasurement]:
    return [FileMeasurement(path=path, amount=amount) for path, amount in amounts.most_common() if amount > threshold]
