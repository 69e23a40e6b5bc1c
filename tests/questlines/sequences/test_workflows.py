import subprocess
import sys

import pytest

from bus.errors import UsageError
from questlines.sequences.workflows import copy_workflow, list_workflows


def test_copy_of_every_builtin_is_valid(project):
    """A built-in's schemas are validated only in a copy."""
    names = [entry.name for entry in list_workflows(project)]
    for name in names:
        copy_workflow(project, name)
    copies = {entry.name: entry.problems for entry in list_workflows(project) if entry.source == "project"}
    assert copies == {name: [] for name in names}
    assert copies


def test_copy_includes_subdirectories(project, write_file):
    stage = {"id": "a", "brief": "Work.", "accept": {"schema": {"out.json": "schemas/out.json"}}}
    write_file("workflows/mine/sequence.json", {"stages": [stage]}, user=True)
    write_file("workflows/mine/schemas/out.json", {"type": "object"}, user=True)
    copy_workflow(project, "mine")
    (copy,) = (entry for entry in list_workflows(project) if entry.name == "mine")
    assert (copy.source, copy.problems) == ("project", [])


def test_listing_builtins_imports_no_unused_parser(project):
    probe = """if True:
        import pathlib, sys, bus.system.project, questlines.definitions.party_resolution, questlines.sequences.workflows
        questlines.sequences.workflows.list_workflows(bus.system.project.Project(pathlib.Path.cwd()))
        print(*sys.modules.keys() & {"jsonschema", "markdown_it", "yaml"})
    """
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split() == []


def test_ambiguous_name_requires_exact_spelling(project, write_file):
    for name in ("a-b", "a_b"):
        write_file(f"workflows/{name}/sequence.json", {"stages": [{"id": "a", "brief": "Work."}]}, user=True)
    with pytest.raises(UsageError, match="could mean a-b or a_b"):
        copy_workflow(project, "A B")
    assert copy_workflow(project, "a-b").parent.name == "a-b"
