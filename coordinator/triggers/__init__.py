"""Starting runs unattended: on a schedule, when files change, or when a polled URL changes.

A user's consent arms a trigger (state.py). When it is due, a thread evaluates it (evaluation.py) and returns its next
state, perhaps with a run to start. The dispatcher commits the two together. An evaluation stores nothing, so one that
a crash interrupts is repeated, and no firing is lost or duplicated.

A trigger is not evaluated while one of its runs is unfinished. So a job never overlaps itself, and at most one run
for each trigger waits for the workspace.
"""
