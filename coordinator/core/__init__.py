"""The state machine. It has no clock, socket, disk or randomness.

A `Run` (state.py) changes only when `apply_event` (reducer.py) applies an event, so replaying the log rebuilds
it. A command is a function of a `Transaction` (transaction.py), which holds a run and the current time. It
emits events, or refuses by raising QuestError. After every command, `advance_run` (barrier.py) emits whatever
follows from the joint state, so a check-in, a lost host and a missed deadline advance a level by one path.

The machine issues no instructions. The runtime reads its work off the state: a seat with a turn needs a host,
a host with a `stop_reason` must be stopped, and `list_due_jobs` (jobs.py) returns the slow work. So a
coordinator that has just replayed the log acts like one that never crashed.
"""
