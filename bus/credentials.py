"""Recognizing credentials: by the name of the variable that holds one, and by the formats that vendors issue."""

import re
from collections.abc import Mapping

CREDENTIAL_NAME = re.compile(
    r"(?i)SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|HEADERS|AUTHORIZATION"
    r"|(KEYS?|TOKEN)(_|$)|(^|_)(AUTH|DSN|JWT|PASS|PAT)(_|$)|_PWD$"
)
# Each alternative starts with a literal, so that a scan stays fast.
TOKEN_PATTERN = re.compile(
    rb"gh[oprsu]_[A-Za-z0-9]{36}|github_pat_\w{60}|glpat-[\w-]{20}|sk-(?:ant|proj)-[\w-]{32}|xox[abp]-\d+-[\w-]{20}"
    rb"|AKIA(?!\w{9}EXAMPLE)[0-9A-Z]{16}|PRIVATE KEY-----(?:\s|\\n)+[A-Za-z0-9+/]{64}"
)

_MIN_VALUE_LENGTH = 8
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_PLAIN_VALUE = re.compile(r"[a-z]{,15}|[\d.]{,12}|(/[\w.@ -]+)+/?|[a-z]+(\.[a-zA-Z]+)+")  # a word, number, path or key
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|(\S*))""", re.MULTILINE
)


def find_credential_values(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variable's name for each value that is a credential, and too distinctive to occur by chance."""
    names_by_value = {}
    for name, value in variables.items():
        is_credential = CREDENTIAL_NAME.search(name) or TOKEN_PATTERN.search(value.encode(errors="replace"))
        for secret in (*_URL_PASSWORD.findall(value), *([value.strip()] if is_credential else [])):
            if len(secret) >= _MIN_VALUE_LENGTH and not _PLAIN_VALUE.fullmatch(secret):
                names_by_value[secret] = name
    return names_by_value


def parse_env_file(text: str) -> dict[str, str]:
    return {name: "".join(values) for name, *values in _ASSIGNMENT.findall(text)}
