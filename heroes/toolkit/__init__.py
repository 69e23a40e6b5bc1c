"""The verbs on a hero's PATH: their definitions, a minimal FIFO client, and the server in the host."""
