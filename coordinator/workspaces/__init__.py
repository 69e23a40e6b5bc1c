"""Git worktrees and branches that keep a run out of the user's checkout."""
