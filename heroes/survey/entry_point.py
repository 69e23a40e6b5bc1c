"""The steps that all survey heroes share: reading the inputs, writing the output and checking in."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bus.errors import QuestError
from heroes.survey.findings import SurveyFindings
from heroes.survey.formatting import escape_unprintable
from heroes.survey.git import ReadOnlyRepository
lazy from heroes.turn import Turn


class SurveyResult(NamedTuple):
    note: str  # one line for the user
    has_findings: bool
    output: SurveyFindings | str  # findings for a later level, or the report


type SurveyFunction = Callable[[ReadOnlyRepository, SurveyFindings], SurveyResult]


def make_survey_entry_point(run_survey: SurveyFunction) -> Callable[[Turn], None]:
    """Wrap `run_survey` as a hero's `play`. It receives the earlier levels' findings; a QuestError blocks the hero."""

    def play(turn: Turn) -> None:
        findings: SurveyFindings = {}
        for path in turn.inputs.rglob("findings.json"):
            findings.update(json.loads(path.read_bytes()))
        try:
            result = run_survey(ReadOnlyRepository(Path.cwd()), findings)
        except QuestError as error:
            turn.blocked(escape_unprintable(" ".join(str(error).split())))
            return
        if isinstance(result.output, str):
            (turn.dir / "report.md").write_text(result.output, encoding="utf-8")
        else:
            (turn.dir / "findings.json").write_text(json.dumps(result.output), encoding="ascii")
        check_in = turn.complete if result.has_findings else turn.nothing
        check_in(escape_unprintable(result.note))

    return play


def require_findings(findings: SurveyFindings, *topics: str) -> None:
    if missing_topics := [topic for topic in topics if topic not in findings]:
        raise QuestError(f"The survey of {' and '.join(missing_topics)} left no findings to correlate.")
