import pytest


@pytest.mark.parametrize(
    ("source", "test"),
    [
        ("pkg/parser.py", "tests/test_parser.py"),
        ("pkg/_parser.py", "tests/test_parser_errors.py"),
        ("pkg/données.py", "pkg/données_test.py"),
        ("pkg/store/__init__.py", "tests/test_store.py"),
        ("net/dial.go", "net/dial_test.go"),
        ("src/Button.tsx", "src/Button.test.js"),
        ("src/user.service.ts", "src/user.service.spec.ts"),
        ("src/cart/index.js", "src/cart/__tests__/index.js"),
        ("src/dateUtils.ts", "test/date-utils.ts"),
        ("lib/order.rb", "spec/order_spec.rb"),
        ("src/main/java/a/HTTPClient.java", "src/test/java/a/HTTPClientTest.java"),
        ("src/main/scala/Queue.scala", "src/test/scala/QueueSpec.scala"),
        ("App/Cart.cs", "App.Tests/CartTests.cs"),
        ("src/codec.rs", "tests/codec.rs"),
        ("src/heap.c", "src/heap_unittest.cc"),
        ("lib/app/repo.ex", "test/app/repo_test.exs"),
        ("bin/deploy", "test/deploy.bats"),
        ("libexec/tool-sync", "test/sync.bats"),
    ],
)
def test_source_is_matched_by_language_convention(repo, run_survey, source, test):
    repo.commit_all({source: "#!/usr/bin/env bash\n", test: "x\n", "alone.py": "x\n"})
    assert run_survey(repo.root)["tests"].findings == {"test_files": 1, "tested": [source], "untested": ["alone.py"]}


def test_nearest_source_in_same_language_is_matched(repo, run_survey):
    tested = ["a/utils.py", "packages/x/src/deep/io.ts", "user_store.py"]
    untested = ["a/utils.js", "b/utils.py", "cmd/dial.go", "packages/y/src/io.ts", "user.py"]
    tests = ["tests/a/test_utils.py", "packages/x/test/io.test.ts", "net/dial_test.go", "test_user_store.py"]
    repo.commit_all(dict.fromkeys(tested + untested + tests, "x\n"))
    assert run_survey(repo.root)["tests"].findings == {"test_files": 4, "tested": tested, "untested": untested}


def test_names_that_resemble_tests_are_source(repo, run_survey):
    names = ["PodSpec.java", "TestRunner.java", "contest.py", "latest/api_spec.py"]
    repo.commit_all(dict.fromkeys(names, "x\n"))
    assert run_survey(repo.root)["tests"].findings["untested"] == names


def test_rust_inline_tests_count(repo, run_survey):
    repo.commit_all({"src/a.rs": "#[cfg(test)]\nmod tests {}\n", "src/b.rs": "fn b() {}\n"})
    turn = run_survey(repo.root)["tests"]
    assert (turn.findings["tested"], turn.note) == (["src/a.rs"], "A test by name for 1 of 2 source files")


def test_files_that_need_no_test_are_not_reported(repo, run_survey):
    names = ["README.md", "a.h", "a.d.ts", "vite.config.ts", "setup.py", "examples/demo.py"]
    repo.commit_all(dict.fromkeys(names, "x\n") | {"pkg/__init__.py": "# A package.\n", "empty.py": ""})
    assert run_survey(repo.root)["tests"].outcome == "nothing"
