"""Prints the monotonic time at which the last of `argv[1]` members of a new LangGraph process starts running."""

import sys
import time
from typing import Any

from langgraph.types import Command

from benchmarks.engines.langgraph import check_in, open_graph

start_times: list[float] = []


def record_start(remaining_levels: int) -> Command[Any]:
    start_times.append(time.monotonic())
    return check_in(remaining_levels)


with open_graph(record_start) as run_levels:
    run_levels(int(sys.argv[1]), 1)
print(max(start_times))
