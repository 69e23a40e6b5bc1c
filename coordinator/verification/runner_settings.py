"""Restoring the test runner's settings in a file that also has others, such as the dependencies that the work needs."""

import configparser
import io
import json
import tomllib
from collections.abc import Callable, Collection
from copy import deepcopy
from typing import Any

import tomli_w

from bus.text import decode_text

type _Document = dict[str, Any]

_KEY_PATHS = {
    "pyproject.toml": (
        *(("tool", name) for name in ("pytest", "coverage", "tox", "poe")),
        *(("tool", "hatch", "envs"), ("tool", "pdm", "scripts"), ("project", "entry-points", "pytest11")),
    ),
    "package.json": tuple((name,) for name in ("jest", "mocha", "ava", "vitest", "tap", "nyc", "c8")),
    "setup.cfg": tuple((name,) for name in ("tool:pytest", "coverage:run", "coverage:report", "tox:tox", "testenv")),
    "Cargo.toml": (("package", "autotests"), ("lib", "test"), ("lib", "doctest"), ("lib", "harness"), ("test",)),
}
MIXED_FILE_NAMES = tuple(_KEY_PATHS)


def restore_runner_settings(file_name: str, old: bytes, new: bytes, script_names: Collection[str]) -> bytes:
    """Return `new` with the runner's settings and the npm scripts `script_names` of `old`."""
    load, dump = _FORMATS[file_name.rpartition(".")[2]]
    try:
        original, document = (load(decode_text(content)) if content else {} for content in (old, new))
        restored = deepcopy(document)
        for path in (
            *_KEY_PATHS[file_name],
            *(("scripts", name) for name in script_names if file_name == "package.json"),
        ):
            _copy_value(original, restored, path)
    except ValueError, TypeError, AttributeError, configparser.Error:
        return old
    return new if restored == document else dump(restored).encode()


def _copy_value(source: _Document, target: _Document, path: tuple[str, ...]) -> None:
    key, *rest = path
    if rest:
        _copy_value(source.get(key, {}), child := target.get(key, {}), tuple(rest))
        target |= {key: child} if child else {}
    elif key in source:
        target[key] = source[key]
    else:
        target.pop(key, None)


def _load_ini(text: str) -> _Document:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections()}


def _dump_ini(document: _Document) -> str:
    parser, output = configparser.ConfigParser(interpolation=None), io.StringIO()
    parser.read_dict(document)
    parser.write(output)
    return output.getvalue()


_FORMATS: dict[str, tuple[Callable[[str], _Document], Callable[[_Document], str]]] = {
    "toml": (tomllib.loads, tomli_w.dumps),
    "json": (json.loads, json.dumps),
    "cfg": (_load_ini, _dump_ini),
}
