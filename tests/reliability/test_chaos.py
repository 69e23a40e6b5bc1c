from tests.reliability.chaos import TARGETS_BY_RUN_KIND, VIOLATION_KINDS, format_results_table, run_chaos


def test_each_kill_target_in_each_run_kind_violates_no_guarantee(tmp_path):
    counts_by_kind = run_chaos(tmp_path, {kind: len(targets) for kind, targets in TARGETS_BY_RUN_KIND.items()}, seed=1)
    table = format_results_table(counts_by_kind)
    for kind, counts in counts_by_kind.items():
        assert not any(counts[violation] for violation in VIOLATION_KINDS), table
        assert all(counts[target] for target in TARGETS_BY_RUN_KIND[kind]), table
