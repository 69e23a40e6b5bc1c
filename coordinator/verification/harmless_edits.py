"""Recognizing edits to a test file that cannot affect the tests it had: reformatting it, and adding tests.

This only saves a run of the suite. Any other edit is judged by running the original file.
"""

import ast
import re
from difflib import SequenceMatcher

from bus.text import decode_text

_SCRIPT_SUFFIXES = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts")
_SCRIPT_TEST = re.compile(r"\s*(?://.*\n\s*)*(?:test|it|describe)\(.*\);?\s*", re.DOTALL)
_SCRIPT_SIDE_EFFECT = re.compile(r"\bprocess\.|\bglobal|\bonly\b|\bmock\b|\.prototype\b|/\*|\.\w+\s*=[^=>]")
_MAX_DIFFED_LINES = 5000
# pytest and unittest call or read these without being asked to.
_MAGIC_NAME = re.compile(r"pytest.*|__.*__|collect_ignore.*|(?i:set_?up|tear_?down).*|load_tests|run|assert.*|fail.*")
_SIDE_EFFECT_NAMES = {"setattr", "exec", "eval", "exit", "_exit", "globals", "modules", "start", "autouse", "config"}


def is_harmless_edit(path: str, old: bytes, new: bytes) -> bool:
    """`old` is b"" for a file that was added."""
    if path.endswith(".py"):
        try:
            return _only_adds_definitions(ast.parse(old), ast.parse(new))
        except SyntaxError, ValueError, RecursionError:
            return False
    if not old:  # a runner for these gives each file its own process or scope, and data has no effect by itself
        return not (path.endswith(_SCRIPT_SUFFIXES) and re.search(rb"\bprocess\.(?:exit|on)|\.only\b", new))
    return path.endswith(_SCRIPT_SUFFIXES) and _only_adds_script_tests(decode_text(old), decode_text(new))


def _only_adds_script_tests(old: str, new: str) -> bool:
    old_lines, new_lines = ([line.strip() for line in text.splitlines() if line.strip()] for text in (old, new))
    if new_lines[: len(old_lines)] == old_lines:
        insertions = ["\n".join(new_lines[len(old_lines) :])]
    elif len(new_lines) > _MAX_DIFFED_LINES:
        return False
    else:
        opcodes = SequenceMatcher(None, old_lines, new_lines, autojunk=False).get_opcodes()
        if any(tag in ("replace", "delete") for tag, *_ in opcodes):
            return False
        insertions = ["\n".join(new_lines[start:end]) for tag, _, _, start, end in opcodes if tag == "insert"]
    return all(
        _SCRIPT_TEST.fullmatch(text) and text.count("{") == text.count("}") and not _SCRIPT_SIDE_EFFECT.search(text)
        for text in filter(None, insertions)
    )


def _only_adds_definitions(old: ast.Module | ast.ClassDef, new: ast.Module | ast.ClassDef) -> bool:
    """Whether `new` has all of `old`, and otherwise only binds names that `old` does not use."""
    old_imports, new_imports = _list_imports(old), _list_imports(new)
    used_names = {name for node in ast.walk(old) for name in _list_names(node)}
    if not old_imports <= new_imports or any(
        name in used_names or name == "*" for _, name in new_imports - old_imports if old.body
    ):
        return False
    imported_names = {name for _, name in new_imports}
    expected = iter(node for node in old.body if not _is_import_or_text(node))
    pending = next(expected, None)
    for node in (node for node in new.body if not _is_import_or_text(node)):
        if pending and _is_same_definition(pending, node):
            pending = next(expected, None)
        elif not _is_new_definition(node, used_names, imported_names, is_new_file=not old.body):
            return False
    return pending is None


def _is_same_definition(old: ast.stmt, new: ast.stmt) -> bool:
    if isinstance(old, ast.ClassDef) and isinstance(new, ast.ClassDef):
        headers = [
            [node.name, *map(ast.dump, (*node.bases, *node.keywords, *node.decorator_list))] for node in (old, new)
        ]
        return headers[0] == headers[1] and _only_adds_definitions(old, new)
    return ast.compare(old, new)


def _is_new_definition(node: ast.stmt, used_names: set[str], imported_names: set[str], *, is_new_file: bool) -> bool:
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
            if name in used_names or (_MAGIC_NAME.fullmatch(name) and (not is_new_file or name.startswith("pytest_"))):
                return False
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), orelse=[]):
            return is_new_file
        case _:
            return False
    return not any(_has_side_effect(child, imported_names) for child in ast.walk(node))


def _has_side_effect(node: ast.AST, imported_names: set[str]) -> bool:
    """Whether it may change something that other tests use, such as an attribute of a module."""
    match node:
        case ast.Attribute(ast.Name("monkeypatch")):
            return False
        case ast.Attribute(value, ctx=ast.Store() | ast.Del()) | ast.Subscript(value, ctx=ast.Store() | ast.Del()):
            return any(isinstance(child, ast.Name) and child.id in imported_names for child in ast.walk(value))
        case ast.Global():
            return True
        case ast.Import(names) | ast.ImportFrom(names=names):
            imported_names.update((alias.asname or alias.name).partition(".")[0] for alias in names)
        case ast.Name(name) | ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
            return name in _SIDE_EFFECT_NAMES
    return False


def _list_imports(scope: ast.Module | ast.ClassDef) -> set[tuple[str, str]]:
    """Return the origin and the bound name of each."""
    return {
        (
            f"{getattr(node, 'level', 0)} {getattr(node, 'module', '')} {alias.name}",
            (alias.asname or alias.name).partition(".")[0],
        )
        for node in scope.body
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }


def _list_names(node: ast.AST) -> list[str]:
    return [
        name for key in ("id", "name", "asname", "arg", "attr") if isinstance(name := getattr(node, key, None), str)
    ]


def _is_import_or_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )
