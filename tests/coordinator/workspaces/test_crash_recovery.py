"""Kill the process after each git command that changes state, then repeat the call."""

import itertools
import multiprocessing
import os
import signal
import threading

import pytest

from bus.system.git import GitRunner


def run_until_killed(step, call):
    """Run `call` in a child that is killed at `step` and leaves a git lock file. Returns whether it was killed."""

    def run_child():
        original_run, steps = GitRunner.run, itertools.count()
        step_lock = threading.Lock()

        def run_and_crash(git, *args, **options):
            result = original_run(git, *args, **options)
            changes_state = args[0] in ("update-ref", "symbolic-ref", "pack-objects") or "-u" in args
            with step_lock:
                is_last_step = changes_state and next(steps) == step
            if is_last_step:
                if args[0] != "pack-objects":
                    locked_file = options["stdin"].split()[1].decode() if args[0] == "update-ref" else "index"
                    git.resolve_path("--git-path", f"{locked_file}.lock").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        GitRunner.run = run_and_crash
        call()

    process = multiprocessing.get_context("fork").Process(target=run_child)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


@pytest.mark.parametrize("phase", ["create", "merge", "update"])
def test_call_can_be_repeated_after_a_kill(make_repo, tmp_path, phase):
    for step in itertools.count():
        repo = make_repo(tmp_path / str(step))
        if not run_crash_scenario(repo, phase, step):
            break
    assert step > 5


def run_crash_scenario(repo, crash_phase, step):
    kill_results = []

    def run_phase(phase, call):
        if phase == crash_phase:
            kill_results.append(run_until_killed(step, call))
        return call()

    repo.plan_run(setup="touch generated")
    assert run_phase("create", lambda: repo.prepare_worktrees("a", "b")) == []
    repo.run_shell("echo a > b.txt; touch from-a", "a")
    repo.run_shell("echo B > b.txt; touch from-b", "b")
    conflicts = run_phase("merge", lambda: repo.merge_seats("a", "b"))
    assert [(seat, conflict.files) for seat, conflict in conflicts.items()] == [("b", ("b.txt",))]
    run_phase("update", lambda: repo.prepare_worktrees("a", "b"))

    assert repo.list_added_files() == ["from-a"]
    [backup] = [branch for branch in repo.list_branches() if branch.startswith("quest-kept/")]
    assert (repo.list_added_files(backup), repo.read_committed_file("b.txt", backup)) == (["from-b"], "B")
    for seat in (None, "a", "b"):
        assert repo.run_shell("git status -s; cat b.txt", cwd=repo.get_workspace(seat)) == "?? generated\na"
    repo.run_shell("git fsck --strict")
    return kill_results[0]
