"""No work is dropped or added silently: what cannot be merged goes back to its hero, and then to the user."""

import pytest

from tests.support.harness import get_members, make_levels
from tests.support.sequences import COMPLETE_COMMAND, make_stage, publish_sequence

API_KEY = "k3y-0f-the-us3r"
COMMIT = "git add -A; git -c user.name=a -c user.email=a@b commit -qm mine"
MAIL_HERO = '[ $QUEST_TURN = mail ] || exit; cat >> "$OUT/prompts"'


def list_changed_files(quest, status):
    return quest.run_git("diff", "--name-only", "HEAD", status["branch"]).split()


@pytest.mark.parametrize(
    ("script", "path", "is_work"),
    [
        (f'echo "API_KEY=$API_KEY" > .env; {COMMIT}', ".env", False),
        ("echo \"key = '$API_KEY'\" >> app.py", "app.py", True),
        ('ln -s "$QUEST_CHECKOUT/node_modules" node_modules', "node_modules", False),
        ("mkdir -p env/lib; touch env/pyvenv.cfg env/lib/six.py", "env/", False),
        ("truncate -s 500M dump.bin", "dump.bin", True),
        ("mkdir lib; echo 1 > lib/new.py", "lib/new.py", True),
    ],
)
def test_lazy_hero_is_told_once_and_then_the_user_is(quest, script, path, is_work):
    quest.env["API_KEY"] = API_KEY
    first_turn = f"if [ $QUEST_LEVEL$QUEST_ATTEMPT = 11 ]; then echo ok > ok; {script}; fi"
    quest.add_script_hero("a", f'cat > "$OUT/prompt-$QUEST_LEVEL"; {first_turn}; quest_level complete')
    quest.write_file("app.py", "")
    quest.write_file(".gitignore", "node_modules/\n/lib/\n")
    quest.commit_all()
    status = quest.run_to_completion(make_levels(2, retries=0), "a", "--sealed", expected_exit_code=3 * is_work)
    assert [get_members(status, level)["a"]["attempts"] for level in (1, 2)] == [2, 1]
    assert f"\n- {path} " in (quest.output_directory / "prompt-1").read_text()
    assert (status["result"], list_changed_files(quest, status)) == ("incomplete" if is_work else "succeeded", ["ok"])
    assert f"seat-a: {path} " in quest("wait", expected_exit_code=None).stdout
    assert API_KEY not in quest.run_git("log", "--all", "-p") + quest("events").stdout
    quest("merge")
    assert len(quest.run_json("storage", "clear", expected_exit_code=None)["kept"]) == is_work


def test_hero_that_corrects_its_work_succeeds(quest):
    script = "if grep -q 'lib/new.py is ignored'; then : > .gitignore; else mkdir lib; echo 1 > lib/new.py; fi"
    quest.add_script_hero("a", f"{script}; quest_level complete")
    quest.write_file(".gitignore", "lib/\n")
    quest.commit_all()
    status = quest.run_to_completion(make_levels(1, retries=0), "a", "--sealed")
    assert (list_changed_files(quest, status), status["notices"]) == ([".gitignore", "lib/new.py"], [])


def test_stage_with_external_effects_is_not_repeated(quest):
    stage = make_stage(quest, "a", f"note ran; truncate -s 60M dump; {COMPLETE_COMMAND}")
    publish_sequence(quest, stage, workspace="worktree")
    quest.commit_all()
    status = quest.run_json("sequence", "run", "s", expected_exit_code=3)
    assert (quest.read_notes(), status["result"]) == (["ran"], "incomplete")


def test_edits_from_a_mail_turn_are_merged_and_verified(quest):
    quest.add_script_hero("a", "quest_msg b 'fix it'; quest_level complete")
    quest.add_script_hero("b", f"{MAIL_HERO}; echo fixed > fix")
    quest.commit_all()
    status = quest.run_to_completion(make_levels(1, roster=["a"], verify="cat fix", retries=0), "a,b", "--sealed")
    assert list_changed_files(quest, status) == ["fix"]


@pytest.mark.parametrize("resolves", [True, False])
def test_conflict_from_a_mail_turn_goes_back_as_mail(quest, resolves):
    quest.add_script_hero("a", "echo a > line; quest_msg b 'edit it'; quest_level complete")
    resolution = "echo both > line" if resolves else ":"
    quest.add_script_hero(
        "b", f'{MAIL_HERO}; if grep -q conflicts "$OUT/prompts"; then {resolution}; else echo b > line; fi'
    )
    quest.commit_all()
    status = quest.run_to_completion(
        make_levels(1, roster=["a"]), "a,b", "--sealed", expected_exit_code=0 if resolves else 3
    )
    assert quest.run_git("show", f"{status['branch']}:line") == ("both" if resolves else "a")
    assert ("kept on the branch" in " ".join(status["notices"])) != resolves


def test_commit_of_a_stage_that_its_gate_refused_is_set_aside(quest):
    first = make_stage(
        quest, "a", f"touch bad; {COMMIT}; {COMPLETE_COMMAND}", writes=["x"], on_fail="continue", retries=0
    )
    publish_sequence(quest, first, make_stage(quest, "b", f"touch good; {COMPLETE_COMMAND}"), workspace="worktree")
    quest.commit_all()
    status = quest.run_json("sequence", "run", "s", expected_exit_code=3)
    assert quest.run_git("log", "--format=", "--name-only", f"HEAD..{status['branch']}") == "good"
    assert quest.run_git("diff", "--name-only", "HEAD", status["notices"][0].split()[-1].removesuffix(".")) == "bad"


def test_verify_tests_the_users_commit_and_not_their_uncommitted_edit(quest):
    quest.add_script_hero("a", "quest_level complete")
    quest.commit_all()
    status = quest.run_to_completion(make_levels(1, verify="cat fix", retries=0), "a", "--sealed", expected_exit_code=3)
    worktree = quest.project.get_run_paths(status["run"]).get_worktree_path()
    (worktree / "fix").touch()
    quest("resume", expected_exit_code=3)
    (worktree / "fix").touch()
    quest.run_git("-C", worktree, "add", "fix")
    quest.run_git("-C", worktree, "commit", "-qm", "Fix")
    assert list_changed_files(quest, quest.run_json("resume")) == ["fix"]
