"""The hero's side of a run: the host process, its agent drivers and the toolkit verbs."""
