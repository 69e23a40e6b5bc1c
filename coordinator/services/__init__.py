"""Background services, which share the coordinator's loop with the runs."""
