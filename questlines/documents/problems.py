"""Validation problems, each with its file and line."""

from collections.abc import Iterable

from msgspec import Struct

from bus.errors import UsageError


class Problem(Struct, frozen=True, order=True):
    file: str  # or a command-line option, such as `--heroes`
    line: int  # 0 if no line applies
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class DefinitionError(UsageError):
    """Reports all the problems of a definition, one per line."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sort_problems(problems)
        super().__init__("\n".join(map(str, self.problems)))


def sort_problems(problems: Iterable[Problem]) -> list[Problem]:
    """Sort by file and line, and remove duplicates."""
    return sorted(set(problems))


def raise_if_problems(problems: list[Problem]) -> None:
    if problems:
        raise DefinitionError(problems)
