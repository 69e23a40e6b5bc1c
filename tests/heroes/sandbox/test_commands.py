import shlex
import shutil
import subprocess
import sys

import psutil
import pytest

from bus.errors import QuestError
from heroes.sandbox import require_sandbox


def test_missing_bubblewrap_error_names_package(tmp_path):
    with pytest.raises(QuestError, match="apt install bubblewrap"):
        require_sandbox({"PATH": str(tmp_path)})


def test_missing_user_namespaces_error_names_requirement(machine):
    script = "import os; from heroes.sandbox import require_sandbox; require_sandbox(os.environ)"
    disable_namespaces = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    result = subprocess.run([*disable_namespaces, sys.executable, "-c", script], env=machine.env, capture_output=True)
    assert b"needs unprivileged user namespaces" in result.stderr


def test_quest_python_and_packages_run_inside(machine):
    assert machine.run_command(f"{sys.executable} -I -c 'import heroes.sandbox, msgspec; print(1)'") == "1"


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("name", [".crystl", ".git"])
def test_protected_directories_cannot_be_created_or_replaced(machine, name, existing):
    directory = machine.workspace / name
    shutil.rmtree(directory, ignore_errors=True)
    if existing:
        machine.write_file(directory / "mine", "")
    machine.run_command(f"mv {name} moved; rm -rf {name}; mkdir -p {name}; touch {name}/x ok", "write-workspace")
    assert [path.name for path in directory.iterdir()] == ["mine"] * existing
    assert (machine.workspace / "ok").exists()


def test_symlinked_crystl_is_rejected(machine):
    (machine.workspace / ".crystl").symlink_to(machine.home)
    with pytest.raises(QuestError, match="is a symlink"):
        machine.run_command("true", "write-workspace")


def test_project_in_worktree_subdirectory_is_confined(machine):
    machine.use_worktree()
    machine.workspace = machine.write_file(machine.workspace / "app/a", "").parent
    output = machine.run_command("git log --format=%s; git init -q; touch b ../c; git config -l", "write-workspace")
    assert output.startswith("start\n")
    assert "s3cret" not in output
    assert sorted(path.name for path in machine.workspace.rglob("*")) == [".crystl", ".git", "a", "b"]
    assert not (machine.workspace.parent / "c").exists()


def test_submodule_git_is_protected_and_credentials_are_hidden(machine, make_machine):
    machine.run_git("-c", "protocol.file.allow=always", "submodule", "add", str(make_machine().project), "lib")
    machine.run_git("-C", "lib", "remote", "set-url", "origin", "https://s3cret@example.com/lib")
    output = machine.run_command("cd lib; rm -f .git 2>&-; touch new; git remote get-url origin", "write-workspace")
    assert output == "https://example.com/lib"
    assert (machine.workspace / "lib/new").exists()
    assert (machine.workspace / "lib/.git").exists()


def test_symlinks_do_not_expose_hidden_paths(machine):
    (machine.home / "keys").symlink_to(machine.home / ".ssh")
    (machine.workspace / "keys").symlink_to(machine.other_seat_directory)
    (machine.home / "alias").symlink_to(machine.project)
    machine.env["PATH"] += f":{machine.other_seat_directory}:{machine.workspace}/bin"
    (machine.workspace / "bin").symlink_to(machine.home / ".ssh")
    assert machine.run_command("cat ~/keys/* keys/* ~/alias/code.txt 2>&-") == "tracked"


def test_credentials_relocated_by_variable_are_hidden(machine):
    machine.env["KUBECONFIG"] = str(machine.write_file(machine.home / "work/cluster.yaml", "s3cret"))
    machine.write_file(machine.home / "work/notes", "plain")
    assert machine.run_command("cat ~/work/* 2>&-") == "plain"


def test_state_inside_workspace_stays_hidden(machine):
    machine.workspace, machine.env["HOME"] = machine.home, "/nowhere"
    for capabilities in ((), ("run-tests",), ("write-workspace",)):
        assert machine.run_command("cat state/other*/* state/inputs/* 2>&-", *capabilities) == "a plan"


def test_home_cannot_be_workspace(machine):
    machine.workspace = machine.home
    with pytest.raises(QuestError, match="Use a project directory"):
        machine.run_command("true")


@pytest.mark.parametrize("overlays", [True, False])
def test_run_tests_runs_pytest_and_discards_writes(machine, overlays):
    if not overlays:  # as before bubblewrap 0.11
        executable = shutil.which("bwrap", path=machine.env["PATH"])
        wrapper = f'#!/bin/sh\ncase "$*" in *--tmp-overlay*) exit 1;; esac\nexec {executable} "$@"'
        machine.write_file(machine.toolkit_directory / "bwrap", wrapper).chmod(0o755)
    machine.write_file(machine.workspace / "test_it.py", "def test_it(): open('code.txt', 'w').write('changed')")
    script = "python -m pytest -q >/dev/null && test -d .pytest_cache && mkdir -p ~/.cache/x && git status -s"
    assert "M code.txt" in machine.run_command(script, "run-tests")
    assert machine.run_git("status", "-s", "--ignored") == "?? test_it.py\n"
    assert not (machine.home / ".cache").exists()


def test_run_tests_reads_package_caches_and_discards_writes(machine):
    if b"--tmp-overlay" not in subprocess.run(["bwrap", "--help"], env=machine.env, capture_output=True).stdout:
        pytest.skip("this needs bubblewrap 0.11")
    crate = machine.write_file(machine.home / ".cargo/registry/crate", "downloaded\n")
    assert machine.run_command(f"echo more >> {crate}; cat {crate}", "run-tests") == "downloaded\nmore"
    assert crate.read_text() == "downloaded\n"


def test_no_process_outlives_parent(machine):
    argv, env = machine.confine_script("setsid sleep 600 & trap '' TERM; echo ready; sleep 600")
    parent_script = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", parent_script, *argv], env=env, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        assert len(psutil.Process(parent.pid).children(recursive=True)) >= 3
        parent.kill()
        assert parent.stdout.read() == b""  # every descendant held this pipe


def test_other_processes_are_hidden(machine):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=machine.env):
        assert machine.run_command("cat /proc/*/environ 2>&- | grep -ac s3cret") == "0"


def test_naming_secret_does_not_expose_it(machine):
    machine.env |= {"GNUPGHOME": str(machine.home / ".keys"), "XDG_CONFIG_HOME": str(machine.home / "settings")}
    secrets = (".ssh/agent.sh", ".keys/unlock.sh", ".secrets.sh", ".config/quest/config.json")
    secrets += ("settings/quest/config.json", "state/other seat/run.sh")
    paths = [machine.write_file(machine.home / name, "s3cret\n") for name in secrets]
    (machine.workspace / "planted.sh").symlink_to(machine.write_file(machine.home / ".tool/env.sh", "s3cret\n"))
    paths += [machine.workspace / "planted.sh", machine.write_file(machine.home / "settings/hero.sh", "shown\n")]
    assert machine.run_command(f"cat {shlex.join(map(str, paths))} 2>/dev/null") == "shown"


def test_named_temporary_file_is_exposed_read_only_without_siblings(machine, tmp_path):
    data, log = (machine.write_file(tmp_path / name, "mine\n") for name in ("data", "log"))
    machine.write_file(tmp_path / "neighbour", "")
    output = machine.run_command(f"cat {data}; rm {data} 2>/dev/null; ls {tmp_path}; echo new > {log} && echo wrote")
    assert (output.split(), log.read_text()) == (["mine", "data", "wrote"], "mine\n")


BUILD_MOUNTS_SCRIPT = """
import os, sys
from pathlib import Path
from heroes.sandbox import Confinement, confine_command
workspace, scratch_directory, hidden_path = map(Path, sys.argv[1:])
confinement = Confinement(["write-workspace"], workspace, (), (), (hidden_path,), scratch_directory)
confine_command(["true"], os.environ, confinement)
"""


@pytest.mark.parametrize("protected_path", ["submodule/.git", "state/run", "kube/config"])
def test_protected_path_in_unsearchable_directory_is_rejected(machine, tmp_path, protected_path):
    """Otherwise the path would get no mount, and the stage could restore the directory's mode and use it."""
    workspace = machine.workspace
    machine.write_file(workspace / ".gitmodules", '[submodule "submodule"]\npath = submodule\n')
    machine.env["KUBECONFIG"] = str(workspace / "kube/config")
    (path := workspace / protected_path).mkdir(parents=True)
    drop_privileges = ["bwrap", "--unshare-user", "--cap-drop", "ALL", "--dev-bind", "/", "/"]  # root ignores modes
    command = [
        *drop_privileges,
        sys.executable,
        "-c",
        BUILD_MOUNTS_SCRIPT,
        workspace,
        tmp_path,
        workspace / "state/run",
    ]
    subprocess.run(command, env=machine.env, check=True)
    path.parent.chmod(0)
    result = subprocess.run(command, env=machine.env, capture_output=True, text=True)
    path.parent.chmod(0o700)
    assert f"Could not prepare the sandbox: [Errno 13] Permission denied: '{path}'" in result.stderr


def test_submodule_that_is_symlink_loop_is_rejected(machine):
    machine.write_file(machine.workspace / ".gitmodules", '[submodule "lib"]\npath = lib\n')
    (machine.workspace / "lib").symlink_to("lib")
    with pytest.raises(QuestError, match="Too many levels of symbolic links"):
        machine.run_command("true", "write-workspace")


def test_symlink_loops_in_home_and_on_path_are_ignored(machine):
    (machine.home / "loop").symlink_to("loop")
    machine.env["PATH"] += f":{machine.home}/loop/bin"
    assert machine.run_command("cat code.txt") == "tracked"
