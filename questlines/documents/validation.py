"""Validates a document against a pydantic model, and converts pydantic's errors to problems."""

from functools import cache
from typing import Any, ClassVar, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from bus.errors import format_suggestion
from questlines.documents.names import format_name_hint
from questlines.documents.nodes import DocumentNode, sanitize_for_message

_MESSAGES = {  # by pydantic's error type
    "missing": "This key is missing. Add it.",
    **dict.fromkeys(("model_type", "dict_type"), "This must be an object of keys and values."),
    "list_type": "This must be a list, in [square brackets].",
    "string_type": "This must be a string. Put it in quotes.",
    "bool_type": "This must be true or false, without quotes.",
    "int_type": "This must be an integer, without quotes.",
    "float_type": "This must be a number, without quotes.",
    "too_short": "This is empty. Add at least one entry.",
    "too_long": "There are {actual_length:,} entries, over the limit of {max_length:,}. Remove some.",
    "greater_than_equal": "This must be at least {ge:,}.",
    "less_than_equal": "This must be at most {le:,}.",
    "value_error": "{error}",
}


class UnquotedScalar(str):
    """A plain YAML scalar. It stays a string unless its field is an integer or a boolean."""


def _mark_required_keys(schema: dict[str, Any], model: Any) -> None:
    for key in model.required_keys:
        schema.setdefault("required", []).append(key)
        schema["properties"][key].pop("default", None)


class DocumentModel(BaseModel):
    """An object in a user's file. Types are strict, unknown keys are rejected, and null means unset."""

    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True, json_schema_extra=_mark_required_keys)

    required_keys: ClassVar[tuple[str, ...]] = ()  # they still have defaults, so that validation can continue
    unsupported_key_messages: ClassVar[dict[str, str]] = {}  # in place of the message for an unknown key

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.get_field_types()}

    @classmethod
    @cache
    def get_field_types(cls) -> dict[str, Any]:
        """Return the annotation of each field, by its key in the document."""
        return {field.alias or name: field.annotation for name, field in cls.model_fields.items()}

    @classmethod
    def from_node(cls, node: DocumentNode) -> Self:
        """Report every problem in the object at `node`, and return a model of its valid keys."""
        if not isinstance(node.value, dict):
            node.report_problem(_MESSAGES["model_type"])
            return cls()
        for key in cls.required_keys:
            if node.value.get(key) is None:
                (node / key).report_problem(_MESSAGES["missing"])
        try:
            return cls.model_validate(node.value)
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        for error in errors:
            key_path = (key for key in error["loc"] if key != "[key]")  # pydantic's marker for an invalid key
            node.get_descendant(key_path).report_problem(_format_error(cls, error))
        valid_keys = cls.get_field_types().keys() - {error["loc"][0] for error in errors if error["loc"]}
        return cls.model_validate({key: value for key, value in node.value.items() if key in valid_keys})


def _format_error(model: type[DocumentModel], error: ErrorDetails) -> str:
    context = error.get("ctx", {})
    if error["type"] == "extra_forbidden":
        *parent_keys, key = map(str, error["loc"])
        for parent_key in parent_keys:
            model = _find_nested_model(model.get_field_types().get(parent_key)) or model
        hint = format_name_hint(
            key, model.get_field_types(), f"The keys here are {', '.join(model.get_field_types())}."
        )
        return model.unsupported_key_messages.get(key, f"There is no such key. {hint}")
    if error["type"] == "literal_error":
        actual = sanitize_for_message(str(error["input"]))
        hint = format_suggestion(actual, context["expected"].split("'")[1::2])
        return f"'{actual}' is not allowed here. Use {context['expected']}.{hint}"
    template = _MESSAGES.get(error["type"])
    return template.format_map(context) if template else f"{error['msg']}."


def _find_nested_model(annotation: Any) -> type[DocumentModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, DocumentModel):
        return annotation
    return next(filter(None, map(_find_nested_model, get_args(annotation))), None)
