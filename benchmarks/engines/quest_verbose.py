"""The workload of quest.py, with a line printed for every check-in and level."""

from benchmarks.engines.quest import main

if __name__ == "__main__":
    main(verbose=True)
