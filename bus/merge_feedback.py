"""Telling a hero, and the user, why work was not merged."""

from collections.abc import Iterable

from bus import limits
from bus.failures import WithheldKind, WithheldPath
from bus.text import escape_controls

CONFLICT_TEMPLATE = (
    "its work conflicts with the party's in {}. Edit these files to hold what both sides meant, "
    "with no conflict markers, and see any .quest-conflict note. Make no commit"
)
# What is wrong, and what the hero can do about it.
_TEXTS: dict[WithheldKind, tuple[str, str]] = {
    "secret": ("contains a secret", "Remove the value, and read it from the environment."),
    "env_file": ("contains a secret", "Delete it, or add it to .gitignore."),
    "local": ("is a copy from the user's checkout", "Remove it from git's index."),
    "link": ("is a link out of the repository", "Delete it, or make it a relative link within the repository."),
    "dependencies": ("holds installed dependencies", "Add it to .gitignore, and declare them in a manifest."),
    "too_large": (f"is over {limits.MAX_COMMITTED_FILE_BYTES // limits.MB} MB", "Delete it, or add it to .gitignore."),
    "too_many": (f"has over {limits.MAX_ADDED_FILES:,} new files", "Delete them, or add them to .gitignore."),
    "ignored": ("is ignored by git", "If it is part of your work, change .gitignore to include it. If not, delete it."),
    "submodule": ("is a submodule with changes that no remote has", "Say so in your check-in."),
}


def describe_withheld_path(item: WithheldPath) -> str:
    variable = f" ({item.variable})" if item.variable else ""
    return escape_controls(f"{item.path} {_TEXTS[item.kind][0]}{variable}")


def format_withheld_instructions(items: Iterable[WithheldPath]) -> str:
    lines = (f"- {describe_withheld_path(item)}. {_TEXTS[item.kind][1]}" for item in items)
    return "\n".join(("These paths will not be committed:", *lines))
