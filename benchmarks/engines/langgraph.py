"""LangGraph, checkpointing to SQLite before each step. A step is a level, so the graph needs no join node."""

import operator
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Annotated, Any, TypedDict
from uuid import uuid4

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from benchmarks.engines import parse_workloads


class BarrierState(TypedDict):
    seat_count: int
    level_count: int
    check_in_count: Annotated[int, operator.add]


def start_members(state: BarrierState) -> list[Send]:
    return [Send("member", state["level_count"] - 1) for _ in range(state["seat_count"])]


def check_in(remaining_levels: int) -> Command[Any]:
    return Command(update={"check_in_count": 1}, goto=Send("member", remaining_levels - 1) if remaining_levels else ())


@contextmanager
def open_graph(member_node: Callable[[int], Command[Any]]) -> Iterator[Callable[[int, int], None]]:
    """Yield `run_levels(seat_count, level_count)`, which runs the graph on a temporary database."""
    with TemporaryDirectory() as directory, SqliteSaver.from_conn_string(f"{directory}/log.db") as saver:
        saver.conn.executescript("PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 128")
        builder = StateGraph(BarrierState).add_node("member", member_node).add_conditional_edges(START, start_members)
        graph = builder.compile(saver)

        def run_levels(seat_count: int, level_count: int) -> None:
            config = {"recursion_limit": level_count + 1, "configurable": {"thread_id": uuid4().hex}}
            state = BarrierState(seat_count=seat_count, level_count=level_count, check_in_count=0)
            assert graph.invoke(state, config, durability="sync")["check_in_count"] == seat_count * level_count

        yield run_levels


if __name__ == "__main__":
    for workload in parse_workloads():
        with open_graph(check_in) as run_levels:
            run_levels(workload.seat_count, workload.warmup_levels)
            started_at = time.perf_counter()
            run_levels(workload.seat_count, workload.timed_levels)
            print((time.perf_counter() - started_at) / workload.timed_levels)
