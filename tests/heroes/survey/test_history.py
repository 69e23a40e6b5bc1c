from heroes.survey import history

SOURCE_TEXT = "".join(f"value_{n} = {n}\n" for n in range(40))


def get_hotspot_changes(turns):
    return {file["path"]: file["changes"] for file in turns["history"].findings["hot"]}


def test_source_files_are_ranked_with_fix_and_author_counts(repo, run_survey):
    repo.commit_all({"a.py": SOURCE_TEXT, "b.py": "b\n", "c.py": "c\n", "README.md": "r\n", "uv.lock": "l\n"})
    repo.commit_edits("a.py", "b.py", "c.py", subject="Add a prefix")
    repo.commit_edits("a.py", "b.py", subject="Fix the crash", author="second")
    repo.commit_edits("a.py", subject="")
    repo.commit_edits("README.md", "uv.lock", commit_count=4)
    turn = run_survey(repo.root)["history"]
    assert [(f["path"], f["changes"], f["fixes"], f["authors"]) for f in turn.findings["hot"]] == [
        ("a.py", 3, 1, 2),
        ("b.py", 2, 1, 2),
    ]
    assert [file["path"] for file in turn.findings["busy"]] == ["README.md"]
    assert (turn.outcome, turn.note) == ("complete", "a.py is the hottest: changed by 3 of 8 commits")


def test_history_follows_rename_and_not_reused_path(repo, run_survey):
    repo.commit_all({"old.py": SOURCE_TEXT, "gone.py": "g\n"})
    repo.commit_edits("old.py", "gone.py", commit_count=2)
    repo.run_git("mv", "old.py", "mid.py")
    repo.run_git("rm", "-q", "gone.py")
    repo.commit_all()
    repo.run_git("mv", "mid.py", "new.py")
    repo.commit_edits("new.py")
    repo.commit_all({"old.py": "unrelated\n"})
    repo.commit_edits("old.py")
    assert get_hotspot_changes(run_survey(repo.root)) == {"new.py": 3}


def test_side_branch_edits_to_old_path_count_and_merge_does_not(repo, run_survey):
    repo.commit_all({"old.py": SOURCE_TEXT})
    repo.run_git("branch", "side")
    repo.run_git("mv", "old.py", "new.py")
    repo.commit_all()
    repo.run_git("switch", "-q", "side")
    repo.commit_edits("old.py", commit_count=2)
    repo.run_git("switch", "-q", "main")
    repo.run_git("merge", "-q", "--no-edit", "side")
    assert get_hotspot_changes(run_survey(repo.root)) == {"new.py": 2}


def test_bulk_commits_are_ignored(repo, run_survey):
    names = [f"m{n}.py" for n in range(history.BULK_COMMIT_FILE_THRESHOLD + 1)]
    repo.commit_all(dict.fromkeys(names, "x\n"))
    repo.commit_edits(*names, commit_count=2)
    assert run_survey(repo.root)["history"].outcome == "nothing"


def test_only_latest_commits_count(repo, run_survey, monkeypatch):
    monkeypatch.setattr(history, "MAX_COMMITS", 2)
    repo.commit_all({"then.py": "a\n", "now.py": "b\n"})
    repo.commit_edits("then.py", commit_count=3)
    repo.commit_edits("now.py", commit_count=2)
    assert get_hotspot_changes(run_survey(repo.root)) == {"now.py": 2}


def test_subdirectory_project_excludes_other_files(repo, run_survey):
    repo.commit_all({"app [1]/a.py": "# TODO: inside\n", "other/b.py": "# TODO: outside\n"})
    repo.day += 100
    repo.commit_edits("app [1]/a.py", "other/b.py", commit_count=2)
    repo.commit_edits("other/b.py", commit_count=2)
    turns = run_survey(repo.root / "app [1]")
    assert get_hotspot_changes(turns) == {"a.py": 2}
    assert turns["history"].findings["commits"] == 3
    assert [debt["todo"]["text"] for debt in turns["debts"].findings] == ["inside"]
    assert "b.py" not in turns["report"].text


def test_user_git_config_does_not_affect_report(repo, run_survey):
    repo.commit_all({"app/old.py": f"# TODO: é\n{SOURCE_TEXT}"})
    repo.day += 100
    repo.commit_edits("app/old.py", commit_count=2)
    repo.run_git("mv", "app/old.py", "app/né.py")
    repo.commit_all()
    default_report = run_survey(repo.root / "app")["report"].text
    settings = "color.ui=always diff.renames=copies diff.relative=true log.follow=true log.showRoot=false"
    for setting in f"{settings} i18n.logOutputEncoding=UTF-16 blame.showEmail=true log.date=human".split():
        repo.run_git("config", *setting.split("="))
    assert run_survey(repo.root / "app")["report"].text == default_report
    assert "`né.py:1`" in default_report
