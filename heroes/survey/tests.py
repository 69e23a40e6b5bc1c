"""Matching source files with the test files that are named after them."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from bus.text import format_count
from heroes.survey.entry_point import SurveyResult, make_survey_entry_point
from heroes.survey.findings import SourceTestMatches, SurveyFindings
from heroes.survey.git import ReadOnlyRepository
from heroes.survey.inventory import TrackedFile, iter_tracked_files
from heroes.survey.path_classification import is_test_directory, is_test_expected, parse_test_subject

_NAME_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_INDEX_FILE_STEMS = ("__init__", "index", "mod", "lib", "main", "init")  # tests name these by their directory
_LAYOUT_DIRECTORIES = ("src", "lib", "main", "unit", "integration")
_INLINE_TESTS = {"Rust": re.compile(rb"#\[(?:cfg\(test\)|(?:\w+::)?test\b)"), "Zig": re.compile(rb'(?m)^test ["\w{]')}


class SourceLookupKey(NamedTuple):
    language: str | None
    name: str
    directories: tuple[str, ...] | None = None  # matches exactly these
    ancestor_directory: str | None = None  # matches anywhere below a directory of this name


@make_survey_entry_point
def play(repository: ReadOnlyRepository, _: SurveyFindings) -> SurveyResult:
    files = list(iter_tracked_files(repository))
    tests = [file for file in files if file.kind == "test"]
    sources = [file for file in files if file.kind == "source" and file.size_bytes]
    tested_paths = _find_tested_paths(tests, sources)
    matches = SourceTestMatches(test_files=len(tests), tested=[], untested=[])
    for file in sources:
        if file.path in tested_paths or _has_inline_tests(file):
            matches["tested"].append(file.path)
        elif is_test_expected(PurePosixPath(file.path), file.size_bytes):
            matches["untested"].append(file.path)
    total = len(matches["tested"]) + len(matches["untested"])
    note = f"A test by name for {len(matches['tested']):,} of {format_count(total, 'source file')}"
    return SurveyResult(note if total else "No source files to match with tests", bool(total), {"tests": matches})


def _find_tested_paths(tests: list[TrackedFile], sources: list[TrackedFile]) -> set[str]:
    index: dict[SourceLookupKey, list[str]] = {}
    for source in sources:
        for key in _iter_lookup_keys(source):
            index.setdefault(key, []).append(source.path)
    matched_keys = {match for test in tests if (match := _match_test(test, index))}
    return {path for key in matched_keys for path in index[key]}


def _iter_lookup_keys(source: TrackedFile) -> Iterator[SourceLookupKey]:
    path = PurePosixPath(source.path)
    directories, names = _normalize_directories(path), ["".join(_split_name(path.stem))]
    if path.stem in _INDEX_FILE_STEMS and directories:
        names.append(directories[-1])
    if not path.suffix and "-" in path.name:  # a subcommand: `git-sync` is tested by `sync.bats`
        names.append("".join(_split_name(path.name)[1:]))
    for name in names:
        yield SourceLookupKey(source.language, name)
        yield SourceLookupKey(source.language, name, directories=directories)
        yield from (SourceLookupKey(source.language, name, ancestor_directory=part) for part in set(directories))


def _match_test(test: TrackedFile, index: dict[SourceLookupKey, list[str]]) -> SourceLookupKey | None:
    """Return the most specific key that matches the path of `test`. `test_parser_errors` falls back to `parser`."""
    path = PurePosixPath(test.path)
    directories = _normalize_directories(path)
    tokens = _split_name(parse_test_subject(path) or "") or list(directories[-1:])
    for token_count in range(len(tokens), 0, -1):
        name_key = SourceLookupKey(test.language, "".join(tokens[:token_count]))
        if (exact_key := name_key._replace(directories=directories)) in index:
            return exact_key
        if name_key in index and test.language != "Go":  # a Go test must be in its subject's directory
            ancestor_keys = (name_key._replace(ancestor_directory=part) for part in directories)
            return min((key for key in ancestor_keys if key in index), key=lambda k: len(index[k]), default=name_key)
    return None


def _split_name(name: str) -> list[str]:
    return [token.casefold() for token in _NAME_TOKEN.findall(name)]


def _normalize_directories(path: PurePosixPath) -> tuple[str, ...]:
    """Drop the layout and test directories, in which a test's path differs from its subject's."""
    names = (name for name in path.parts[:-1] if name not in _LAYOUT_DIRECTORIES and not is_test_directory(name))
    return tuple("".join(_split_name(name)) for name in names)


def _has_inline_tests(file: TrackedFile) -> bool:
    pattern = _INLINE_TESTS.get(file.language or "")
    return bool(pattern and pattern.search(file.absolute_path.read_bytes()))
