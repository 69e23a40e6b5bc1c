"""Making a worktree behave like the user's checkout with other code in it.

`plan.py` reads what the checkout has beside its tracked files: dependency directories, and local files.
`provisioning.py` copies those into a worktree, and `relocation.py` points the copies at it. Everything is a copy,
so nothing that a hero installs or edits reaches the user's environment. `variables.py` activates the copies, and
`installs.py` says how to update them after a manifest has changed.
"""
