"""The host: one process per seat, which owns the hero's agent and is its only connection to the bus.

Its main thread requests a turn, runs it, and repeats. It enforces no timeout: the coordinator does, by terminating
the host with all its processes. A host therefore has no state to save, and a new one can take over any seat.
It survives a crash of the coordinator, and starts a new coordinator if no other client does.
"""
