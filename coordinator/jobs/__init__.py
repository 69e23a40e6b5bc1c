"""The slow work between turns: conditions, gates, merges, `verify` and cleanup."""
