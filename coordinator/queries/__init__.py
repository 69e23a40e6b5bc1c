"""The front ends' only way to read state.

`ProjectReader` (project_reader.py) lists runs and opens one as a `RunView` (run_view.py), which can follow the
log and cannot be changed. `RunHistory` (run_history.py) adds the times of past attempts.
"""
