"""Every message round-trips through the wire format, and any other frame raises QuestError."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

from bus import wire
from bus.errors import QuestError
from bus.messages import Acknowledgement, Reply, Request
from tests.support.strategies import deterministic_settings, floats, integers, json_values

SCALAR_STRATEGIES = {
    inspect.AnyType: json_values,
    inspect.BoolType: st.booleans(),
    inspect.BytesType: st.binary(),
    inspect.FloatType: floats,
    inspect.IntType: integers,
    inspect.NoneType: st.none(),
    inspect.StrType: st.text(),
}
DECODERS_BY_BASE = {base: wire.MessageDecoder(base.__subclasses__()) for base in (Request, Reply)}
DECODERS = {message_type: decode for base, decode in DECODERS_BY_BASE.items() for message_type in base.__subclasses__()}


def build_strategy(type_info):
    match type_info:
        case inspect.StructType():
            return st.builds(type_info.cls, **{field.name: build_strategy(field.type) for field in type_info.fields})
        case inspect.UnionType():
            return st.one_of(*map(build_strategy, type_info.types))
        case inspect.LiteralType():
            return st.sampled_from(type_info.values)
        case inspect.ListType():
            return st.lists(build_strategy(type_info.item_type), max_size=2)
        case inspect.VarTupleType():
            return st.lists(build_strategy(type_info.item_type), max_size=2).map(tuple)
        case inspect.DictType():
            return st.dictionaries(build_strategy(type_info.key_type), build_strategy(type_info.value_type), max_size=2)
    return SCALAR_STRATEGIES[type(type_info)]


MESSAGES = {message_type: build_strategy(inspect.type_info(message_type)) for message_type in DECODERS}
any_message = st.one_of(*MESSAGES.values())
VERSION_PREFIX = wire.encode_message(Acknowledgement()).partition(b"{")[0]


@pytest.mark.parametrize("message_type", DECODERS)
@settings(deterministic_settings, max_examples=8)
@given(st.data())
def test_message_round_trips(message_type, data):
    message = data.draw(MESSAGES[message_type])
    assert DECODERS[message_type](wire.encode_message(message)) == message


@deterministic_settings
@given(any_message, st.data())
def test_truncated_message_is_rejected(message, data):
    frame = wire.encode_message(message)
    with pytest.raises(QuestError, match="Malformed"):
        DECODERS[type(message)](frame[: data.draw(st.integers(len(VERSION_PREFIX), len(frame) - 1))])


@deterministic_settings
@given(any_message, st.binary(max_size=4), json_values, st.data())
def test_corrupted_message_is_rejected_or_decodes_to_a_message(message, noise, value, data):
    frame, decode = wire.encode_message(message), DECODERS[type(message)]
    fields = json.loads(frame.removeprefix(VERSION_PREFIX))
    index, key = data.draw(st.integers(0, len(frame))), data.draw(st.sampled_from(list(fields)))
    for corrupted in (
        frame[:index] + noise + frame[index + 1 :],
        VERSION_PREFIX + json.dumps(fields | {key: value}).encode(),
    ):
        with suppress(QuestError):
            assert DECODERS[type(decode(corrupted))] is decode
