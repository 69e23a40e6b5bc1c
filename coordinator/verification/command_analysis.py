"""What a shell command runs: its scripts, its npm scripts, and whether any of that may be a test runner."""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from posixpath import basename, join, normpath

from bus.system.manifests import is_named_in

_INTERPRETER = re.compile(r"(?:ba|da|z)?sh|\.|source|python[\d.]*|node|deno|bun|tsx|ts-node|ruby|perl|php|bats")
_WRAPPER = re.compile(r"\w+=.*|-.*|\d+[smh]?|env|exec|time|timeout|npx|uv|poetry|pdm|run|if|then|else|do|!|\{|xvfb-run")
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_RUNNERS = (
    *(
        "pytest",
        "unittest",
        "tox",
        "nox",
        "hatch",
        "coverage",
        "jest",
        "vitest",
        "mocha",
        "ava",
        "tap",
        "tape",
        "--test",
    ),
    *("cargo", "go", "mvn", "gradle", "dotnet", "mix", "rspec", "rake", "phpunit", "bats", "ctest", "make", "just"),
    *_PACKAGE_MANAGERS,
)
# A script that another one runs is more often the product than a check, unless its name says so.
_CHECK_NAME = re.compile(r"(?i)(?:^|[/_.-])(?:tests?|checks?|specs?|verify|assert\w*|expect\w*|ci)(?:[/_.-]|$)")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")


@dataclass
class CommandAnalysis:
    read_file: Callable[[str], bytes]  # by path in the repository; b"" if there is none
    scripts: set[str] = field(default_factory=set)
    build_files: set[str] = field(default_factory=set)  # Makefiles and the like, whether or not they exist
    npm_scripts: set[str] = field(default_factory=set)
    may_run_tests: bool = False

    def add_command(self, text: str, directory: str, *, is_direct: bool = True) -> None:
        self.may_run_tests |= any(is_named_in(name, text) for name in _RUNNERS)
        for words, is_piped in _split_commands(text):
            words = words[next((i for i, word in enumerate(words) if not _WRAPPER.fullmatch(word)), len(words)) :]
            program, arguments = (
                basename(words[0]) if words else "",
                [word for word in words[1:] if not word.startswith("-")],
            )
            if program == "cd" and arguments:
                directory = normpath(join(directory, arguments[0]))
            elif program in _PACKAGE_MANAGERS and arguments:
                self._add_npm_scripts(["test" if word == "t" else word for word in arguments], directory)
            elif program in ("make", "just"):
                for name in _MAKEFILES if program == "make" else ("justfile", "Justfile"):
                    self._add_build_file(normpath(join(directory, name)), directory)
            elif words:
                script = arguments[0] if _INTERPRETER.fullmatch(program) and arguments else words[0]
                # What is piped into another command is judged by that one.
                if (is_direct and not is_piped) or _CHECK_NAME.search(script):
                    self._add_script(normpath(join(directory, script)), directory)

    def _add_script(self, path: str, directory: str) -> None:
        if path not in self.scripts and not path.startswith(("/", "..")) and (content := self.read_file(path)):
            self.scripts.add(path)
            self.may_run_tests = True
            if not path.endswith((".py", ".js", ".mjs", ".cjs", ".ts", ".rb")):
                self.add_command(content.decode(errors="replace"), directory, is_direct=False)

    def _add_build_file(self, path: str, directory: str) -> None:
        if path not in self.build_files:
            self.build_files.add(path)
            recipes = re.findall(r"(?m)^\s+[@-]?(.+)", self.read_file(path).decode(errors="replace"))
            self.add_command("\n".join(recipes), directory, is_direct=False)

    def _add_npm_scripts(self, names: list[str], directory: str) -> None:
        scripts: dict[str, str] = {}
        with suppress(ValueError, KeyError, TypeError):
            scripts = dict(json.loads(self.read_file(normpath(join(directory, "package.json"))))["scripts"])
        for name in {f"{prefix}{name}" for name in names for prefix in ("pre", "", "post")} - self.npm_scripts:
            self.npm_scripts.add(name)
            self.add_command(str(scripts.get(name, "")), directory, is_direct="test" in name)


def _split_commands(text: str) -> Iterator[tuple[list[str], bool]]:
    """Yield the words of each simple command, and whether another command reads its output."""
    for line in text.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words: list[str] = []
        with suppress(ValueError):  # a quote that continues on the next line
            for token in (*lexer, ";"):
                if token.strip(";&|()"):
                    words.append(token)
                else:
                    is_logged = token == "|" and re.search(r"\|\s*(?:tee|tail|head|cat)\b", line)
                    yield words, token in ("|", ")") and not is_logged
                    words = []
