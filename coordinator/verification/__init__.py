"""Deciding whether the party's work passes the project's tests, or a level's `verify`.

There are up to three runs of a command. The baseline, on the base commit, shows what already fails. The candidate
is the work. If the work changed a protected file, such as a test or the runner's settings, a third run has the work
with those files restored, and shows whether it passes only because of that change.

`verifier.py` chooses the runs and gives the verdict. `suite_runner.py` executes one, `suite_results.py` reads and
compares their results, and `protected_files.py` builds the tree for the third.
"""
