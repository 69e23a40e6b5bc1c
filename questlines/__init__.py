"""Parses, validates and compiles the files that users write: questlines, sequences, heroes and settings."""
