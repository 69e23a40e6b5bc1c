"""Hot files that are oversized, or have no test named after them."""

from bus.text import format_count
from heroes.survey.entry_point import SurveyResult, make_survey_entry_point, require_findings
from heroes.survey.findings import HotspotRisk, SurveyFindings
from heroes.survey.git import ReadOnlyRepository


@make_survey_entry_point
def play(_: ReadOnlyRepository, findings: SurveyFindings) -> SurveyResult:
    require_findings(findings, "history", "tests", "sizes")
    hotspots, untested = findings["history"]["hot"], set(findings["tests"]["untested"])
    lengths = {file["path"]: file["amount"] for file in findings["sizes"]["long"]}
    candidates = (HotspotRisk(churn=f, untested=f["path"] in untested, lines=lengths.get(f["path"])) for f in hotspots)
    # The sort is stable, so among equal scores the most changed file stays first.
    if risks := sorted(filter(_score_risk, candidates), key=_score_risk, reverse=True):
        first_path = risks[0]["churn"]["path"]
        note = f"Untested or oversized: {len(risks)} of {format_count(len(hotspots), 'hot file')}, first {first_path}"
    else:
        note = "No hot file is untested or oversized" if hotspots else "No hot source files to assess"
    return SurveyResult(note, bool(risks), {"risks": risks})


def _score_risk(risk: HotspotRisk) -> int:
    return risk["untested"] + (risk["lines"] is not None)
