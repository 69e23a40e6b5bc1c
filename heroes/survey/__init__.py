"""The heroes of `repo-survey`: scripts that read a git repository and never write to it.

Level 1 is `history`, `todos`, `tests` and `sizes`. Level 2, `risks` and `debts`, correlates their findings.
Level 3 is `report`.
"""
