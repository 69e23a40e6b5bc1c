import sys

import pytest

from tests.support.projects import add_tools

PYTHON_TESTS = """\
from calc import add, double


def test_add():
    assert add(2, 3) == 5


def test_zero():
    assert add(0, 0) == 0
"""
NODE_TESTS = """\
const { test } = require('node:test');
const assert = require('assert');
const { add } = require('../calc');
test('adds', () => {
  assert.equal(add(2, 3), 5);
});
"""


@pytest.fixture
def python_project(quest):
    """`calc.py` and its pytest tests. `double` has a bug that no test shows."""
    tools = quest.output_directory / "python"
    tools.mkdir()
    (tools / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (tools / "python").chmod(0o755)
    quest.env |= {"PATH": f"{tools}:{quest.env['PATH']}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    quest.write_file("calc.py", "def add(a, b):\n    return a + b\n\n\ndef double(a):\n    return a * 3\n")
    quest.write_file("tests/test_add.py", PYTHON_TESTS)
    quest.write_file("tests/test_other.py", "def test_other():\n    assert True\n")
    return quest


@pytest.fixture
def node_project(quest):
    add_tools(quest, "node", "npm")
    quest.env["npm_config_update_notifier"] = "false"
    quest.write_file("package.json", {"scripts": {"test": "node --test"}})
    quest.write_file("calc.js", "exports.add = (a, b) => a + b;\n")
    quest.write_file("test/add.test.js", NODE_TESTS)
    quest.write_file("test/other.test.js", "require('node:test')('other', () => {});\n")
    return quest


@pytest.fixture
def shell_project(quest):
    quest.write_file("calc.sh", "a=$1 b=$2; echo $((a + b))\n")
    quest.write_file("check.sh", '#!/bin/sh\n[ "$(sh calc.sh 2 3)" = 5 ] && sh tests/zero.sh\n').chmod(0o755)
    quest.write_file("tests/zero.sh", '[ "$(sh calc.sh 3 3)" = 6 ]\n')
    return quest
