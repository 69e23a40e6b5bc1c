"""Sequences: pipelines of stages, each run by one agent or hero, that compile to a questline."""
