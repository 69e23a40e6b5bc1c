"""Finding the source files that a hero wrote under an ignored pattern, which no merge would include.

Build output is ignored too, and often looks like source. So this leaves out the directories that tools conventionally
write, the files that the checkout also has, and those that are compiled from a file beside them or under `src`.
"""

import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path, PurePosixPath

from bus.system.git import GitRunner
from bus.system.git_trees import is_within

_SOURCE_NAME = re.compile(
    r"(?!.*(?:\.min|\.d|\.generated|\.pb|_pb2(?:_grpc)?|bundle|^_version|^next-env)\.)[^.].*\."
    r"(?:pyi?|pyx|[cm]?[jt]sx?|vue|svelte|go|rs|java|kt|scala|rb|php|[ch](?:pp|xx)?|cc|cs|swift|exs?|sh|sql|lua|dart)"
)
_ASSET_SUFFIXES = (".css", ".scss", ".html", ".json", ".toml", ".yaml", ".yml")  # source only under `lib`
_SCRIPT_SUFFIXES = (".py", ".rb", ".sh")  # no tool writes these directly into `build`
_TOOL_DIRECTORY = re.compile(
    r"\..*|__pycache__|node_modules|htmlcov|_build|CMakeFiles|.*\.egg-info|.*-(?:report|static)"
)
_OUTPUT_DIRECTORIES = (
    *("build", "dist", "out", "target", "obj", "coverage", "site", "public", "static", "generated"),
    *("tmp", "temp", "vendor", "deps"),
)
_PACKAGE_FILES = ("package.json", "pyproject.toml", "setup.py", "Cargo.toml", "pom.xml", "build.gradle", "conf.py")
_SCRIPT_SOURCES = (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".coffee", ".vue")
_SOURCES_BY_OUTPUT = dict.fromkeys((".js", ".mjs", ".cjs"), _SCRIPT_SOURCES) | dict.fromkeys((".c", ".cpp"), (".pyx",))
_MAX_FILES_PER_DIRECTORY = 200  # nobody wrote more in one turn


def find_ignored_sources(git: GitRunner, checkout: Path, excluded_paths: Collection[str]) -> list[str]:
    root, paths = git.cwd, list[str]()
    entries = git.read_fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    for entry in (entry for entry in entries if not is_within(entry.removesuffix("/"), excluded_paths)):
        if not any(_is_tool_directory(root, root / parent) for parent in PurePosixPath(entry).parents[:-1]):
            files = list(islice(_iter_source_files(root, root / entry), _MAX_FILES_PER_DIRECTORY + 1))
            paths += files if len(files) <= _MAX_FILES_PER_DIRECTORY else ()
    return [
        path
        for path in dict.fromkeys(paths)
        if not (
            is_within(path, excluded_paths) or (checkout / path).exists() or _is_compiled(root, PurePosixPath(path))
        )
    ]


def _iter_source_files(root: Path, path: Path) -> Iterator[str]:
    if path.is_symlink():
        return
    relative_path = path.relative_to(root)
    if not path.is_dir():
        is_asset = path.suffix in _ASSET_SUFFIXES and "lib" in relative_path.parts
        yield from [str(relative_path)] if is_asset or _SOURCE_NAME.fullmatch(path.name) else ()
    elif os.access(path, os.R_OK | os.X_OK):
        is_output = _is_tool_directory(root, path)
        for child in sorted(path.iterdir()) if not is_output or path.name == "build" else ():
            if not is_output or child.suffix in _SCRIPT_SUFFIXES:
                yield from _iter_source_files(root, child)


def _is_tool_directory(root: Path, directory: Path) -> bool:
    if _TOOL_DIRECTORY.fullmatch(directory.name) or any(
        (directory / n).exists() for n in ("pyvenv.cfg", "CACHEDIR.TAG")
    ):
        return True
    parent = directory.parent
    return directory.name in _OUTPUT_DIRECTORIES and (
        parent == root or any((parent / n).exists() for n in _PACKAGE_FILES)
    )


def _is_compiled(root: Path, output: PurePosixPath) -> bool:
    """Whether it has a source beside it, or at the same path with `src` in place of one or two directories."""
    parts = output.parts
    spans = ((start, end) for start in range(len(parts)) for end in (start + 1, start + 2) if end < len(parts))
    locations = (
        output,
        *(PurePosixPath(*parts[:start], "src", *parts[end:]) for start, end in spans if parts[start] != "src"),
    )
    sources = (
        path.with_suffix(suffix)
        for path in locations
        for suffix in _SOURCES_BY_OUTPUT.get(output.suffix, (output.suffix,))
    )
    return output.suffix != ".py" and any(source != output and (root / source).exists() for source in sources)
