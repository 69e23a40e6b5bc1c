"""The markdown format of a questline, which has the same keys as the JSON format."""
