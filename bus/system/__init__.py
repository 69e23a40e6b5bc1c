"""Operating system access: project paths, the coordinator daemon, processes, files, locks and git."""
