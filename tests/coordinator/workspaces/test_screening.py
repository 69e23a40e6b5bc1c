"""What a merge leaves out, and what it must not mistake for that."""

import pytest

from bus import limits

API_KEY = "k3y-0f-the-us3r"
GITHUB_TOKEN = "ghp_" + "a1B2" * 9


def merge_script(repo, script):
    repo.start_run("a")
    repo.run_shell(script, "a")
    assert repo.merge_seats("a") == {}
    return repo.withheld


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("mkdir tests; echo $API_KEY > tests/key", {"tests/key": "secret"}),
        ("echo $DATABASE_URL > settings", {"settings": "secret"}),
        ('cp "$HOME"/my*/app/.env copy', {"copy": "secret"}),
        (f"echo {GITHUB_TOKEN} >> a.txt", {"a.txt": "secret"}),
        ("ssh-keygen -q -t ed25519 -N '' -f key; rm key.pub", {"key": "secret"}),
        ("echo 'export DB_PASSWORD=\"x\"' > .env.local", {".env.local": "env_file"}),
        ("ln -s ../../x up; ln -s $PWD/a.txt own", {"up": "link", "own": "link"}),
        (
            "mkdir -p web/node_modules/x; touch web/node_modules/x/i.js; git add -A",
            {"web/node_modules/": "dependencies"},
        ),
        ("mkdir -p py/six-1.dist-info; touch py/six.py py/six-1.dist-info/RECORD", {"py/": "dependencies"}),
        ("truncate -s 51M big; git add big", {"big": "too_large"}),
        (f"mkdir -p d/e; cd d/e; seq {limits.MAX_ADDED_FILES + 1} | xargs touch", {"d/": "too_many"}),
        ("git init -q sub; git -C sub commit -q --allow-empty -m x; git add sub", {"sub": "submodule"}),
    ],
)
def test_unsafe_changes_are_withheld_and_the_rest_is_merged(repo, script, expected):
    repo.env |= {"API_KEY": API_KEY, "DATABASE_URL": "postgres://app:s3cr3t-pw@db/app"}
    repo.run_shell("mkdir app; echo TOKEN=fr0m-the-env-file > app/.env")
    assert merge_script(repo, f"touch ok; {script}") == expected
    assert repo.run_shell(f"git log --format= --name-only main..{repo.branch}") == "ok"


@pytest.mark.parametrize(
    "script",
    [
        "echo postgres $GIT_AUTHOR_NAME /run/ssh/agent > new",
        "echo $DEFAULT_TOKEN > new",
        f"mkdir tests; echo {GITHUB_TOKEN} > tests/new",
        "echo API_KEY=replace-me > .env.example",
        "echo TOKEN_TTL_SECONDS=3600 > .env",
        "echo SECRET_KEY=changeme > .env.development",
        "ln -s /usr/bin/env new",
        "mkdir -p tests/fixtures/node_modules/x; touch tests/fixtures/node_modules/x/i.js",
    ],
)
def test_harmless_lookalikes_are_merged(repo, script):
    repo.env |= {"DB_PASSWORD": "postgres", "SSH_AUTH_SOCK": "/run/ssh/agent", "DEFAULT_TOKEN": "dev-t0ken-1"}
    repo.run_shell("echo $DEFAULT_TOKEN > defaults; git add -A; git commit -qm defaults")
    assert merge_script(repo, script) == {}
    assert len(repo.list_added_files()) == 1


def test_renamed_directory_with_many_files_is_merged(repo, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ADDED_FILES", 3)
    repo.run_shell("mkdir old; for n in 1 2 3 4; do echo $n > old/$n; done; git add -A; git commit -qm old")
    assert merge_script(repo, "mv old new") == {}
    assert repo.run_shell(f"git ls-tree --name-only {repo.branch} old new") == "new"


def test_secret_that_only_the_heros_history_or_stash_has_reaches_no_branch(repo):
    repo.env["API_KEY"] = API_KEY
    script = "echo $API_KEY > k; git add -A; git commit -qm oops; git rm -q k; touch ok; git add -A; git commit -qm ok"
    assert merge_script(repo, f"{script}; echo $API_KEY >> b.txt; echo 10 >> a.txt; git stash -q") == {}
    [backup] = repo.manager.save_unmerged_work(["a"])
    assert repo.list_added_files() == ["ok"]
    assert repo.read_committed_file("a.txt", backup.branch).endswith("10")
    assert API_KEY not in repo.run_shell("git cat-file --batch-all-objects --batch | tr -cd '[:print:]'")


def test_clean_commits_of_a_hero_keep_their_history(repo):
    merge_script(repo, "touch new; git add -A; git commit -qm 'my message'")
    assert repo.run_shell(f"git log -1 --format=%s {repo.branch}") == "my message"


def test_withheld_edit_survives_another_seats_change_to_the_file(repo):
    repo.env["API_KEY"] = API_KEY
    repo.start_run("a", "b")
    repo.run_shell("echo $API_KEY work > b.txt", "a")
    repo.run_shell("echo theirs > b.txt", "b")
    repo.merge_seats("a", "b")
    repo.prepare_worktrees("a", "b")
    assert repo.run_shell("cat b.txt b.txt.quest-withheld", "a") == f"theirs\n{API_KEY} work"


def test_lock_file_from_setup_is_merged_only_if_the_hero_commits_it(repo):
    repo.start_run("a", "b", setup="echo 1 > deps.lock")
    repo.merge_seats("a", "b")
    assert repo.list_added_files() == []
    repo.run_shell("git add deps.lock; git commit -qm lock", "a")
    repo.merge_seats("a", "b")
    repo.prepare_worktrees("a", "b")
    repo.merge_seats("a", "b")
    assert repo.run_shell(f"git log --format= --name-status main..{repo.branch}") == "A\tdeps.lock"


def test_ignored_source_is_told_from_build_output(repo):
    repo.run_shell(
        "printf 'lib/\\nbuild/\\ndist/\\nlocal.py\\n' >> .gitignore; mkdir src; touch src/app.ts; git add -A"
    )
    repo.run_shell("git commit -qm ignore; touch local.py")
    repo.start_run("a", setup="mkdir -p lib; touch lib/from_setup.py")
    script = "mkdir -p dist build/lib src/build __pycache__; touch dist/x.js build/lib/x.py lib/app.js local.py run.log"
    repo.run_shell(f"{script} __pycache__/x.pyc lib/new.py src/build/tool.py build/release.py", "a")
    repo.run_shell("mkdir src/lib; touch src/lib/app.js src/lib/page.html", "a")
    repo.merge_seats("a")
    expected = ["build/release.py", "lib/new.py", "src/build/tool.py", "src/lib/app.js", "src/lib/page.html"]
    assert repo.withheld == dict.fromkeys(expected, "ignored")
    assert repo.list_added_files() == []
