import sys
from pathlib import Path

import pytest

from bus.system.test_detection import detect_test_command, strip_test_arguments

NPM_SCRIPT = '{"scripts": {"test": "jest"}}'


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, None),
        ({"Cargo.toml": ""}, "cargo test"),
        ({"go.mod": ""}, "go test ./..."),
        ({"package.json": "\ufeff" + NPM_SCRIPT}, "npm test"),
        ({"package.json": NPM_SCRIPT, "pyproject.toml": ""}, "npm test"),
        ({"package.json": NPM_SCRIPT, "pyproject.toml": "", "tests/test_a.py": ""}, "python -m pytest -q"),
        ({"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\" && exit 1"}}'}, None),
        ({"node_modules/x/test_a.py": "", "env/pyvenv.cfg": "", "env/test_a.py": ""}, None),
        ({"Makefile": "all:\n"}, None),
        ({"Makefile": "test: all\n"}, "make test"),
        ({"run_tests.sh": ""}, "sh run_tests.sh"),
    ],
)
def test_command_is_detected_from_the_projects_files(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    command = detect_test_command(tmp_path, {"PATH": str(Path(sys.executable).parent)})
    assert (command and strip_test_arguments(command)) == expected
