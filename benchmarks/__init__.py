"""The benchmarks behind the tables in README.md. Run them with `benchmarks/run`."""
