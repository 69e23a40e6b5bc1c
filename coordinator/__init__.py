"""The state machine that executes every run, and the process that serves it."""
