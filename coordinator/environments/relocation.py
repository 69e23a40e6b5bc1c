"""Rewriting the paths in a copied dependency directory that lead back to the checkout or to the original."""

import os
import re
import shlex
from pathlib import Path
from urllib.parse import quote, unquote

from coordinator.environments.plan import EnvironmentPlan

_MAX_SHEBANG_BYTES = 127
_MAX_SCRIPT_BYTES = 1024 * 1024
_FILES_WITH_PATHS = (
    *("bin/*", "lib/*/site-packages/*.pth", "lib/*/site-packages/*.egg-link", "lib/*/site-packages/_*.py"),
    *("lib/*/site-packages/*.dist-info/direct_url.json", ".bin/*", ".modules.yaml", ".pnpm-workspace-state*.json"),
)


def format_python_shebang(interpreter: str) -> str:
    if " " in interpreter or len(os.fsencode(interpreter)) + 2 > _MAX_SHEBANG_BYTES:  # the kernel cannot run that
        return f"#!/bin/sh\n'''exec' {shlex.quote(interpreter)} \"$0\" \"$@\"\n' '''"
    return f"#!{interpreter}"


class Relocator:
    def __init__(self, plan: EnvironmentPlan, worktree: Path) -> None:
        self._targets, roots = dict.fromkeys(plan.checkout_aliases, str(worktree)), set(plan.checkout_aliases)
        for checkout in plan.checkout_aliases:
            # What is untracked and not copied exists only in the checkout, so references to it stay.
            self._targets |= {f"{checkout}/{path}": f"{checkout}/{path}" for path in plan.untracked_paths}
            self._targets |= {f"{checkout}/{path}": f"{worktree}/{path}" for path in (*plan.files, *plan.directories)}
        for path, source in plan.directories.items():
            spellings = {str(source), str(source.resolve()), *_read_creation_path(source)}
            self._targets |= dict.fromkeys(spellings, f"{worktree}/{path}")
            roots |= spellings
        alternatives = sorted({spell(root) for root in roots for spell in (quote, str)}, key=len, reverse=True)
        self._pattern = re.compile(rf"(?:{'|'.join(map(re.escape, alternatives))})(?:/[^\s'\":]*)?(?![^\s'\":])")

    def relocate_symlink(self, original: Path, copy: Path) -> None:
        link = os.readlink(copy)
        destination = self._relocate_path(os.path.normpath(original.parent / link))
        if destination != os.path.normpath(copy.parent / link):
            copy.unlink()
            copy.symlink_to(destination)

    def relocate_files(self, directory: Path) -> None:
        for file in (file for pattern in _FILES_WITH_PATHS for file in directory.glob(pattern)):
            if not file.is_symlink() and file.is_file() and file.stat().st_size < _MAX_SCRIPT_BYTES:
                original = os.fsdecode(file.read_bytes())
                if "\0" not in original and (text := self._relocate_text(original, file.name)) != original:
                    file.write_bytes(os.fsencode(text))

    def _relocate_path(self, path: str) -> str:
        for prefix in (path, *map(str, Path(path).parents)):
            if prefix in self._targets:
                return self._targets[prefix] + path.removeprefix(prefix)
        return path

    def _relocate_text(self, original: str, file_name: str) -> str:
        def replace_match(match: re.Match[str]) -> str:
            if file_name == "direct_url.json":
                return quote(self._relocate_path(unquote(match[0])))
            is_bare_word = file_name.startswith("activate") and original[match.start() - 1] in "= "
            return shlex.quote(self._relocate_path(match[0])) if is_bare_word else self._relocate_path(match[0])

        text = self._pattern.sub(replace_match, original)
        shebang, _, body = text.partition("\n")
        if text != original and shebang.startswith("#!") and os.path.isfile(interpreter := shebang[2:].strip()):
            return f"{format_python_shebang(interpreter)}\n{body}"
        return text


def _read_creation_path(venv: Path) -> list[str]:
    """A virtual environment names itself as it was spelled at its creation, perhaps through a symlink."""
    script = venv / "bin/activate"
    text = os.fsdecode(script.read_bytes()) if script.is_file() else ""
    paths = re.findall(r"""VIRTUAL_ENV=['"]?(/[^'"\n]*)""", text)
    return [path for path in paths if Path(path).resolve() == venv.resolve()]
