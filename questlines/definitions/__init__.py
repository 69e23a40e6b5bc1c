"""Questline templates, heroes and parties: lookup by name, validation and compilation to `bus.specs`."""
