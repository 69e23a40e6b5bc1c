"""Run the benchmarks, and print each result with its target."""

import argparse
import time
from importlib import import_module

from benchmarks import report
from benchmarks.context import BenchmarkContext

# In execution order: `other_commands` aborts the quests that `restart`, `dashboard` and `mcp` use.
PART_NAMES = (
    *("barrier", "cluster", "scale", "handover", "stages", "verbs", "start", "environment", "idle", "trigger"),
    *("restart", "dashboard", "mcp", "other_commands"),
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    choices = ("all", *PART_NAMES)
    parser.add_argument("parts", nargs="+", choices=choices, metavar="PART", help=", ".join(choices))
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="update benchmarks/README.md; implied by `all`")
    mode.add_argument("--quick", action="store_true", help="only check that the parts work, at small sizes")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    run_all = "all" in options.parts
    machine = report.describe_machine()
    print("Quick mode: the sizes are too small to compare with the targets." if options.quick else machine, flush=True)
    with BenchmarkContext(quick=options.quick) as context:
        for name in PART_NAMES if run_all else sorted(set(options.parts), key=PART_NAMES.index):
            part, started_at = import_module(f"benchmarks.parts.{name}"), time.monotonic()
            table = part.run_benchmark(context)
            print(f"\n{name} ({time.monotonic() - started_at:.0f} s): {part.__doc__}\n")
            print(report.format_markdown_table(table), flush=True)
            if (run_all or options.write) and not options.quick:
                report.update_readme(name, table, machine)


if __name__ == "__main__":
    main()
