"""Following a run: as a live view in a terminal, or as plain lines in a pipe."""
