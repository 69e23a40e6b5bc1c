"""DBOS on SQLite: a workflow that gathers one step per seat at every level."""

import asyncio
import sqlite3
from contextlib import closing
from tempfile import TemporaryDirectory

from dbos import DBOS, DBOSConfig

from benchmarks.engines import time_workloads


@DBOS.step()
async def check_in(seat: int) -> int:
    return seat


@DBOS.workflow()
async def run_levels(seat_count: int, level_count: int) -> None:
    for _ in range(level_count):
        assert await asyncio.gather(*map(check_in, range(seat_count))) == list(range(seat_count))


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        # WAL mode and a single connection, which never waits for a lock, are both faster than DBOS's defaults.
        with closing(sqlite3.connect(f"{directory}/log.db")) as store:
            store.execute("PRAGMA journal_mode = WAL")
        config = DBOSConfig(
            name="barrier",
            system_database_url=f"sqlite:///{directory}/log.db",
            sys_db_pool_size=1,
            enable_otlp=False,
            log_level="ERROR",
        )
        DBOS(config=config)
        DBOS.launch()
        asyncio.run(time_workloads(run_levels))
        DBOS.destroy()
