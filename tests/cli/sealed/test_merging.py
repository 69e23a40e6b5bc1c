"""Sealed runs: one worktree per seat, merged after every level."""

from tests.support.harness import get_members, kill_processes, make_levels, wait_until

WRITE_FILE_SCRIPT = (
    'note "$QUEST_LEVEL $(ls *.txt | wc -l)"; echo x > "$QUEST_HERO-$QUEST_LEVEL.txt"; quest_level complete'
)


def list_text_files(quest, ref):
    return [name for name in quest.run_git("ls-tree", "--name-only", ref).split() if name.endswith(".txt")]


def test_each_level_starts_from_merged_work_and_checkout_changes_only_on_merge(quest):
    quest.add_script_hero("a", WRITE_FILE_SCRIPT)
    quest.write_questline(make_levels(2))
    quest.commit_all()
    status = quest.run_to_completion(make_levels(2), "a:2", "--sealed")
    assert [note for note in quest.read_notes() if note[0] == "2"] == ["2 2", "2 2"]
    assert len(list_text_files(quest, status["branch"])) == 4
    assert (list_text_files(quest, "HEAD"), quest.run_git("status", "--porcelain")) == ([], "")
    quest("merge")
    assert len(list(quest.root.glob("*.txt"))) == 4


def test_sixteen_seats_start_from_current_head(quest):
    quest.add_script_hero("a", WRITE_FILE_SCRIPT)
    quest.commit_all()
    quest.run_to_completion(make_levels(1), "a", "--sealed")
    quest.write_file("new.txt", "main has moved")
    quest.commit_all()
    status = quest.run_to_completion(make_levels(1), "a:16", "--sealed")
    assert quest.read_notes()[1:] == ["1 1"] * 16
    assert len(list_text_files(quest, status["branch"])) == 17


def test_conflict_is_returned_to_hero_with_file_names(quest):
    quest.write_file("line.txt", "old\n")
    quest.add_script_hero(
        "a",
        """
        if grep -q "conflicts .* line.txt"; then echo both; else echo "$QUEST_HERO"; fi > line.txt
        quest_level complete
        """,
    )
    quest.commit_all()
    status = quest.run_to_completion(make_levels(1, retries=0), "a:2", "--sealed")
    assert [member["attempts"] for member in get_members(status).values()] == [1, 2]
    assert quest.run_git("show", f"{status['branch']}:line.txt") == "both"


def test_unresolved_and_blocked_work_is_preserved_but_not_merged(quest):
    quest.write_file("line.txt", "old\n")
    quest.add_script_hero("a", '[ $QUEST_ATTEMPT = 1 ] && echo "$QUEST_HERO" > line.txt; quest_level complete')
    quest.add_script_hero("partial", "echo x > partial.txt; quest_level complete --blocked unfinished")
    quest.commit_all()
    status = quest.run_to_completion(make_levels(1), "a:2,partial", "--sealed", expected_exit_code=3)
    assert "conflict unresolved in line.txt" in get_members(status)["a-2"]["reason"]
    assert list_text_files(quest, status["branch"]) == ["line.txt"]
    assert quest.run_git("show", f"{status['branch']}:line.txt") == "a"
    refs_by_seat = {notice.split()[2]: notice.split()[-1].removesuffix(".") for notice in status["notices"]}
    assert quest.run_git("show", f"{refs_by_seat['a-2']}:line.txt") == "a-2"
    assert "partial.txt" in list_text_files(quest, refs_by_seat["partial"])
    assert (quest.root / "line.txt").read_text() == "old\n"


def test_verify_runs_on_merged_work_in_worktree_prepared_by_setup(quest):
    quest.add_script_hero("a", "test -e built && " + WRITE_FILE_SCRIPT)
    quest.write_file(".crystl/config.json", {"setup": "touch built"})
    quest.commit_all()
    status = quest.run_to_completion(make_levels(1, verify="ls built a-1.txt a-2-1.txt", retries=0), "a:2", "--sealed")
    assert "built" not in quest.run_git("ls-tree", "--name-only", status["branch"])


def test_crash_after_merge_does_not_merge_again(quest):
    quest.add_script_hero("a", WRITE_FILE_SCRIPT)
    quest.commit_all()
    verify = '[ -e "$OUT/verifying" ] || { touch "$OUT/verifying"; sleep 600; }'
    quest.start_detached(make_levels(1, verify=verify), "a:2", "--sealed")
    wait_until((quest.output_directory / "verifying").exists)
    branch_tip = quest.run_git("rev-parse", quest.get_status()["branch"])
    kill_processes(quest.get_coordinator_pid())
    assert quest.run_git("rev-parse", quest.run_json("wait")["branch"]) == branch_tip
    assert len(quest.read_notes()) == 2


def test_invalid_sealed_start_and_conflicting_merge_change_nothing(quest):
    quest.add_script_hero("a", WRITE_FILE_SCRIPT)
    quest.write_questline(make_levels(1))
    start_args = ("start", "--template", "q", "--heroes", "a", "--sealed")
    assert "git" in quest(*start_args, expected_exit_code=2).stderr
    quest.run_git("init", "-q")
    assert "commit" in quest(*start_args, expected_exit_code=2).stderr
    assert quest.run_json("runs") == []
    quest.write_file("draft.md", "one")
    quest.commit_all()
    quest.write_file("draft.md", "two")
    assert "draft.md" in quest(*start_args).stderr
    head = quest.run_git("rev-parse", "HEAD")
    merge_result = quest("merge", expected_exit_code=None)
    assert merge_result.returncode != 0
    assert "draft.md" in merge_result.stderr
    assert (quest.run_git("rev-parse", "HEAD"), (quest.root / "draft.md").read_text()) == (head, "two")


def test_quest_started_from_git_hook_does_not_modify_checkout(quest):
    script = "echo z > z.txt; git add -A; git -c user.name=a -c user.email=a@b commit -qm z; quest_level complete"
    quest.add_script_hero("a", script)
    quest.commit_all()
    quest.env["GIT_DIR"] = str(quest.root / ".git")
    status = quest.run_to_completion(make_levels(1), "a", "--sealed")
    assert (list_text_files(quest, status["branch"]), list_text_files(quest, "HEAD")) == (["z.txt"], [])
