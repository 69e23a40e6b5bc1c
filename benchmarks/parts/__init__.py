"""One module per table of benchmarks/README.md. Each has `run_benchmark(context)`, which returns that table."""
