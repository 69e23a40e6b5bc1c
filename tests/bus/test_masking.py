"""Masking of secrets that are split, wrapped or truncated, and of the commands in approval requests."""

import textwrap

import pytest

from bus import masking
from bus.events import LevelsRevised
from bus.masking import StreamMasker, mask_struct, mask_text, register_secrets
from bus.specs import Level
from bus.text import to_single_line

SECRET = "Zq7-unit-4f9a81c2d7e65b30-Xw"
PLACEHOLDER = "[masked $API_KEY]"


@pytest.fixture(autouse=True)
def register_secret(monkeypatch):
    monkeypatch.setattr(masking, "_secrets", [])
    register_secrets({"API_KEY": SECRET, "EDITOR": "some-editor-9"})


def test_stream_is_masked_wherever_it_is_split():
    text = f"a {SECRET} b https://me:pa$$w0rd@host/x some-editor-9 Z"
    for index in range(len(text)):
        masker = StreamMasker()
        output = masker.mask_chunk(text[:index]) + masker.mask_chunk(text[index:]) + masker.flush_buffer()
        assert output == f"a {PLACEHOLDER} b https://[masked]@host/x some-editor-9 Z"


def test_complete_line_is_not_buffered():
    assert StreamMasker().mask_chunk("from A to Z\n") == "from A to Z\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (textwrap.fill(SECRET, 9, subsequent_indent="  "), PLACEHOLDER),
        (to_single_line(f"key {SECRET}", 25), f"key {PLACEHOLDER}…"),
        (f"{SECRET[:20]}\n… (900 characters)", f"{PLACEHOLDER}\n… (900 characters)"),
        (f"'{SECRET[:12]}...{SECRET[-12:]}'", f"'{PLACEHOLDER}...{PLACEHOLDER}'"),
        ("https://me:passw…", "https://[masked]…"),
        ("https://me:p@ss@host/a@b", "https://[masked]@host/a@b"),
    ],
)
def test_fragment_is_masked(text, expected):
    assert mask_text(text) == mask_text(expected) == expected


@pytest.mark.parametrize("text", ["ssh://git@host/x", "http://host:80/a@b", "http://host:80…", '["x://a:1","b@c"]'])
def test_url_without_login_is_unchanged(text):
    assert mask_text(text) == text


@pytest.mark.parametrize("login", ["a:$(reboot)", "a:b;reboot;", "a:`reboot`", "a:b|sh&", "a:$API_KEY"])
def test_command_keeps_what_a_shell_would_execute(login):
    assert login in mask_text(f"curl https://{login}@host", "command")


def test_definition_keeps_its_commands():
    level = Level("one", "One", f"Use {SECRET}", verify=f"check {SECRET}")
    masked = mask_struct(LevelsRevised("add", 1, level, "you", "key")).definition
    assert (masked.brief, masked.verify) == (f"Use {PLACEHOLDER}", level.verify)
