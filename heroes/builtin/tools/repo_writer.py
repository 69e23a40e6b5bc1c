"""Writing, editing and deleting one file."""

from bus.errors import QuestError
from bus.system.files import write_atomically
from heroes.builtin.bench import Bench, Proposal
from heroes.drivers.base import format_unified_diff

_BOM = "\ufeff"


def propose_file_write(
    bench: Bench, path: str, content: str | None = None, replace: str = "", delete: bool = False
) -> Proposal:
    """Write, edit or delete a file.

    Args:
        path: In the workspace, or $CRYSTL_STAGE_DIR/NAME for a file that your attempt directory must contain.
        content: The file's whole new text, or the replacement for `replace`.
        replace: To edit the file, the exact text to replace. It must occur once.
        delete: Delete the file.
    """
    file = bench.locate(path, for_writing=True)
    if delete and (bench.workspace / bench.expand_path_variables(path)).is_symlink():
        raise QuestError(f"{path} is a symlink, and only regular files can be deleted.")
    old_text = file.read_text() if delete or replace or file.path.exists() else None
    if delete == (content is not None) and not (delete and content == ""):
        raise QuestError("Give either `content` or `delete`.")
    new_text = None if delete else _apply_edit(old_text or "", replace, content or "")
    approval_mode = file.approval_mode
    if new_text == old_text:
        return Proposal(f"{file.name} is unchanged", lambda: "It already has that text.", approval_mode=approval_mode)
    summary = f"{'delete' if delete else 'create' if old_text is None else 'edit'} {file.name}"

    def write_file() -> str:
        if new_text is None:
            file.path.unlink()
        else:  # a rename, so a hard link to the old file is not written through
            write_atomically(file.path, new_text.encode())
        return f"Done: {summary}"

    detail = f"{summary}\n{format_unified_diff(file.name, old_text or '', new_text or '')}"
    return Proposal(detail, write_file, "read" if file.is_stage_path else "write-workspace", old_text, approval_mode)


def _apply_edit(old_text: str, replace: str, content: str) -> str:
    """Restore the BOM and the CRLF line endings, which `repo_reader` hides from the model."""
    if old_text.partition("\n")[0].endswith("\r"):
        replace, content = (text.replace("\r\n", "\n").replace("\n", "\r\n") for text in (replace, content))
    if not replace:
        return _BOM + content.removeprefix(_BOM) if old_text.startswith(_BOM) else content
    if (match_count := old_text.count(replace)) != 1:
        raise QuestError(f"`replace` occurs {match_count} times, and must occur once. Read the file, and quote more.")
    return old_text.replace(replace, content)
