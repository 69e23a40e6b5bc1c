"""One driver for each agent protocol."""
