"""The code that runs on a cluster's worker, which shares no files with the coordinator.

A Dask task (dask_tasks.py) starts a host (remote_host.py), which works in a clone of its seat's worktree. It downloads
an archive before a turn if the worktree has changed, and uploads one before a check-in and after the turn.
"""
