"""Running a party's hosts on the workers of a Dask cluster.

Dask only schedules: each host is a task (dask_client.py) that runs `heroes.remote`. The host uses the bus over TCP
with its own key, and is alive while its heartbeats arrive (remote_supervisor.py).

The coordinator keeps each seat's worktree and attempt directories as in any sealed run. The host works on copies,
which archives keep in sync (transfer_service.py). So gates and merges know nothing of clusters, and the work behind
an acknowledged check-in is never on the worker alone.
"""
