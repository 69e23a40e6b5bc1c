"""Classification of a file by its path: its language, and whether it is a test, vendored or generated."""

import re
from pathlib import PurePosixPath

# Languages whose tests can cover each other's code share an entry.
_EXTENSIONS = {
    "C/C++": "c cc cpp cxx h hh hpp hxx cu m mm",
    "C#/F#": "cs fs",
    "Clojure": "clj cljc cljs",
    "Dart": "dart",
    "Elixir/Erlang": "ex exs erl",
    "Go": "go",
    "Haskell": "hs",
    "Java/Kotlin/Scala": "java kt scala groovy",
    "JavaScript/TypeScript": "js jsx mjs cjs ts tsx mts cts vue svelte",
    "Julia": "jl",
    "Lua": "lua",
    "OCaml": "ml",
    "Perl": "pl pm t",
    "PHP": "php",
    "PowerShell": "ps1 psm1",
    "Python": "py pyx",
    "R": "r",
    "Ruby": "rb",
    "Rust": "rs",
    "Shell": "sh bash zsh bats",
    "Swift": "swift",
    "Zig": "zig",
}
_LANGUAGES = {f".{extension}": name for name, extensions in _EXTENSIONS.items() for extension in extensions.split()}
_INTERPRETERS = {"python": ".py", "node": ".js", "perl": ".pl", "ruby": ".rb", "sh": ".sh"}
_SHEBANG = re.compile(rb"#!.*?\b(?:ba|da|k|z)?(%b)[\d.]*\s" % "|".join(_INTERPRETERS).encode())

# The second alternative matches test projects: App.Tests, AppTests, app_test.
_TEST_DIRECTORY = re.compile(r"(?i:tests?|__tests__|specs?|e2e|unittests|androidtest)|.+([-_.][Tt]ests?|[a-z]Tests)")
_TEST_NAME_PATTERNS = (
    re.compile(r"(?i)tests?[-_](.+)\.\w+"),
    re.compile(r"(?i)(.+?)[-_.](?:tests?|unittest)\.\w+"),
    re.compile(r"(?i)(.+?)\.(?:e2e-)?(?:spec|cy)\.\w+"),
    re.compile(r"(.+)_spec\.(?:rb|lua|sh|js)"),
    re.compile(r"(.+[a-z\d])Tests?\.\w+"),
    re.compile(r"(.+)\.(?:bats|t)"),
    re.compile(r"(?:tests?|conftest)()\.\w+"),
)
# Outside a test directory, these names are as often ordinary classes: PodSpec, TestRunner.
_AMBIGUOUS_TEST_NAME = re.compile(r"(?:Test(?=[A-Z]))?(.+?)(?:Spec|Suite|IT|_SUITE|[-_]spec)?\.\w+")

_VENDORED_DIRECTORY = re.compile(
    r"(?i)_?vendor|vendored|third[-_]?party|3rdparty|node_modules|bower_components|site-packages|pods|\.yarn|dist"
    r"|generated|__generated__|testdata|fixtures|__fixtures__|__snapshots__"
)
_GENERATED_NAME = re.compile(
    r"(?i)(\.lock|\.lockfile|[-.]lock\.(json|ya?ml|hcl)|^npm-shrinkwrap\.json|^go\.sum|\.min\.(js|css)"
    r"|\.(js|css)\.map|\.(snap|patch|diff)|\.pb\.\w+|_pb2(_grpc)?\.pyi?|\.(g|freezed)\.dart|\.designer\.cs"
    r"|[._]generated\.\w+|^(gradlew|mvnw)(\.bat|\.cmd)?)$"
)

_AUXILIARY_DIRECTORY = re.compile(r"(?i)docs?|examples?|samples|demos?|bench|benches|benchmarks|migrations")
_DECLARATIVE_NAME = re.compile(r"(?i)(\.(h|hh|hpp|hxx|d\.ts|(config|stories)\.\w+)|^setup\.py|^build\.rs|^\..*)$")
_PACKAGE_MARKER_BYTES = 1000  # enough for a docstring and a few imports


def detect_language(path: PurePosixPath, header: bytes) -> str | None:
    """Return the programming language by extension or `#!` line, or None for documentation, configuration and data."""
    if not path.suffix and (shebang := _SHEBANG.match(header)):
        return _LANGUAGES[_INTERPRETERS[shebang[1].decode()]]
    return _LANGUAGES.get(path.suffix.lower())


def is_test_directory(name: str) -> bool:
    return bool(_TEST_DIRECTORY.fullmatch(name))


def parse_test_subject(path: PurePosixPath) -> str | None:
    """Return what a test file is named after: empty for a name like `tests.py`, and None if it is not a test."""
    for pattern in _TEST_NAME_PATTERNS:
        if match := pattern.fullmatch(path.name):
            return match[1]
    if any(map(is_test_directory, path.parts[:-1])):
        return match[1] if (match := _AMBIGUOUS_TEST_NAME.fullmatch(path.name)) else path.name
    return None


def is_vendored_or_generated(path: PurePosixPath) -> bool:
    """Lock files and fixtures count too."""
    return any(map(_VENDORED_DIRECTORY.fullmatch, path.parts[:-1])) or bool(_GENERATED_NAME.search(path.name))


def is_test_expected(path: PurePosixPath, size_bytes: int) -> bool:
    """Return False for files such as examples, headers and build configuration."""
    if path.name == "__init__.py" and size_bytes < _PACKAGE_MARKER_BYTES:
        return False
    return not (any(map(_AUXILIARY_DIRECTORY.fullmatch, path.parts[:-1])) or _DECLARATIVE_NAME.search(path.name))
