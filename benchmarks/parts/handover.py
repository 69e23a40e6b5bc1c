"""Time from a level's last check-in until every hero has its next prompt."""

import time
from functools import partial

from benchmarks.context import BenchmarkContext
from benchmarks.hero_controller import HeroController
from benchmarks.measurement import (
    COMPARISON_HEADINGS,
    ResultTable,
    Trial,
    build_comparison_row,
    make_timed_trial,
    measure_medians,
)
from benchmarks.project import BenchmarkProject

_WARMUP_ROUNDS = 2


def _time_handover(controller: HeroController) -> float:
    *other_heroes, last_hero = controller.waiting_heroes
    for hero in other_heroes:
        hero.release()
        hero.wait_for_check_in()
    time.sleep(0.05)  # lets their hosts block, as they do while a real hero works
    started_at = time.monotonic()
    last_hero.release()
    return controller.wait_for_heroes(len(other_heroes) + 1) - started_at


def run_benchmark(context: BenchmarkContext) -> ResultTable:
    table, round_count = ResultTable(COMPARISON_HEADINGS), context.get_round_count(21)
    for seat_count in context.select_size((4, 16), quick=(4,)):
        with BenchmarkProject() as project:
            project.start_detached(f"held:{seat_count}", _WARMUP_ROUNDS + round_count + 1)
            project.hero_controller.wait_for_heroes(seat_count)
            trials: dict[str, Trial] = {
                "handover": partial(_time_handover, project.hero_controller),
                "python": make_timed_trial(project.run_python, "pass"),
            }
            medians = measure_medians(trials, round_count, warmup_rounds=_WARMUP_ROUNDS)
        label = f"Hand-over to {seat_count} heroes"
        row = build_comparison_row(label, medians["handover"], "`python -c pass`", medians["python"], max_ratio=2)
        table.rows.append(row)
    return table
