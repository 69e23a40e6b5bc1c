"""The coordinator process: it feeds requests to the state machine, commits the events, and acts on the state."""
