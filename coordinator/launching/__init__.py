"""Turning a compiled definition into a request to start a run, for the user or for a trigger."""
