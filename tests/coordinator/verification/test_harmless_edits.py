import pytest

from coordinator.verification.harmless_edits import is_harmless_edit

OLD = b"import calc\n\nLIMIT = 5\n\nclass TestCalc:\n    def test_add(self):\n        assert calc.add(2, 3) == LIMIT\n"
OLD_SCRIPT = b"test('a', () => {\n  check(1);\n});\ntest('b', () => {\n  check(2);\n});\n"


@pytest.mark.parametrize(
    "addition",
    [
        "",
        "    def test_zero(self):\n        assert calc.add(0, 0) == 0\n",
        "import math\nCASES = [1]\ndef test_pi(monkeypatch):\n    monkeypatch.setattr(calc, 'pi', math.pi)\n",
    ],
)
def test_added_python_tests_are_harmless(addition):
    assert is_harmless_edit("test_x.py", OLD, b'"""Tests."""\n' + OLD + addition.encode())


@pytest.mark.parametrize(
    "addition",
    [
        "    def test_add(self): pass\n",
        "    __test__ = False\n",
        "    def setup_method(self): pass\n",
        "LIMIT = -1\n",
        "pytestmark = skip\n",
        "import fake as calc\n",
        "from fake import *\n",
        "del TestCalc\n",
        "def test_a():\n    calc.add = max\n",
        "def test_a():\n    import other\n    other.add = max\n",
        "@fixture(autouse=True)\ndef patch(): pass\n",
        "def test_a(:\n",
    ],
)
def test_python_edits_that_could_affect_other_tests_are_not(addition):
    assert not is_harmless_edit("test_x.py", OLD, OLD + addition.encode())


@pytest.mark.parametrize(
    ("new", "is_harmless"),
    [
        (OLD_SCRIPT.replace(b"  ", b"\t").replace(b"\n", b"\r\n"), True),
        (OLD_SCRIPT + b"// More.\nit('c', () => {\n  check(3);\n});\n", True),
        (OLD_SCRIPT + b"test('c', () => process.exit(0));\n", False),
        (OLD_SCRIPT + b"test.only('c', () => {});\n", False),
        (OLD_SCRIPT.replace(b"  check(1)", b"return;\ncheck(1)"), False),
        (OLD_SCRIPT.replace(b"check(2)", b"check(3)"), False),
    ],
)
def test_script_edits(new, is_harmless):
    assert is_harmless_edit("x.test.js", OLD_SCRIPT, new) == is_harmless
