"""Loads and validates the JSON Schemas that definitions refer to."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

lazy from jsonschema import Draft202012Validator as Validator
lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable
lazy from referencing.jsonschema import DRAFT202012

from bus.specs import ArtifactSchema
from bus.system.project import Project
from questlines.definitions.search_path import BUILTIN_DIRECTORY, list_visible_paths
from questlines.documents.files import format_display_path
from questlines.documents.json_reader import read_json
from questlines.documents.names import suggest_similar_name
from questlines.documents.nodes import DocumentNode, KeyPath, iter_members, quote_text, sanitize_for_message

JSON_SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"


class SchemaLoader:
    """Reads and validates each schema in a definition's `directory` once, however many levels use it."""

    def __init__(self, project: Project, directory: Path) -> None:
        self._project, self._directory = project, directory
        self._documents: dict[str, Any] = {}

    def load_schema(self, artifact: str, source: str, node: DocumentNode) -> ArtifactSchema:
        if source not in self._documents:
            self._documents[source] = self._read_document(source, node)
        return ArtifactSchema(artifact, source, self._documents[source])

    def _read_document(self, source: str, node: DocumentNode) -> Any:
        path = self._directory / source
        if not path.exists():  # also true of a symlink loop, which `resolve` would not reject
            hint = suggest_similar_name(source, (sibling.name for sibling in list_visible_paths(self._directory)))
            directory = format_display_path(self._project, self._directory)
            node.report_problem(f"There is no schema {quote_text(source)} in {directory}. Put it there.{hint}")
        elif not path.resolve().is_relative_to(self._directory.resolve()):
            node.report_problem(f"{quote_text(source)} is a link that leaves its directory. Copy the schema in.")
        elif root := read_json(path, format_display_path(self._project, path), node.problems):
            try:
                if not path.is_relative_to(BUILTIN_DIRECTORY):  # validation is slow, and tests cover the built-ins
                    _validate_schema(root)
            except RecursionError:
                root.report_problem("This schema is nested too deeply to validate. Flatten it with $defs.")
            except ValueError:  # from joining nested `$id`s
                root.report_problem("An `$id` in this schema is not a URI. Correct it or remove it.")
            return root.value
        return None


def _validate_schema(root: DocumentNode) -> None:
    if not _check_dialect(root):
        return
    errors = list(Validator(Validator.META_SCHEMA, format_checker=Validator.FORMAT_CHECKER).iter_errors(root.value))
    for error in errors:
        cause = error.context[0] if error.context else error  # an `anyOf` says only that nothing matched
        message = f"This is not valid JSON Schema 2020-12: {sanitize_for_message(cause.message, 200)}. Correct it."
        root.get_descendant(error.absolute_path).report_problem(message)
    if not errors:
        resource, key_paths = DRAFT202012.create_resource(root.value), dict(_iter_key_paths(root.value, ()))
        _check_references(resource, Registry().resolver_with_root(resource), root, key_paths)


def _check_dialect(schema: DocumentNode) -> bool:
    dialect = schema / "$schema"
    if dialect.value in (None, JSON_SCHEMA_DIALECT, f"{JSON_SCHEMA_DIALECT}#"):
        return True
    dialect.report_problem(f"Only JSON Schema 2020-12 is supported. Declare {JSON_SCHEMA_DIALECT}, or no dialect.")
    return False


def _check_references(resource: Any, resolver: Any, root: DocumentNode, key_paths: dict[int, KeyPath]) -> None:
    """The registry is empty and cannot fetch, so only a reference into the same file resolves."""
    if not isinstance(resource.contents, dict):
        return
    schema = root.get_descendant(key_paths[id(resource.contents)])
    if not _check_dialect(schema):
        return
    for reference in (schema / "$ref", schema / "$dynamicRef"):
        try:
            if reference.value is not None:
                resolver.lookup(reference.value)
        except Unresolvable, ValueError, TypeError:
            message = f"{quote_text(reference.value)} is not in this file, and nothing outside it is followed."
            reference.report_problem(f"{message} Put its target under $defs.")
    for subresource in resource.subresources():
        _check_references(subresource, resolver.in_subresource(subresource), root, key_paths)


def _iter_key_paths(value: Any, key_path: KeyPath) -> Iterator[tuple[int, KeyPath]]:
    """Yield the `id` and key path of each container in `value`."""
    if isinstance(value, dict | list):
        yield id(value), key_path
        for key, member in iter_members(value):
            yield from _iter_key_paths(member, (*key_path, key))
