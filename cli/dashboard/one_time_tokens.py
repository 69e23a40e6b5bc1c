"""The browser is launched with a one-time token, because any user of the machine can read its command line."""

import hmac
import secrets


def create_one_time_token(token: str) -> str:
    return _sign_nonce(token, secrets.token_hex(8))


class TokenValidator:
    def __init__(self, token: str) -> None:
        self._token = token
        self._used_tokens: set[str] = set()

    def accept_token(self, candidate: str) -> bool:
        """Whether `candidate` is the dashboard's token or an unused one-time token, which this call consumes."""
        if hmac.compare_digest(candidate.encode(), self._token.encode()):
            return True
        expected = _sign_nonce(self._token, candidate.partition(".")[0])
        if candidate in self._used_tokens or not hmac.compare_digest(candidate.encode(), expected.encode()):
            return False
        self._used_tokens.add(candidate)
        return True


def _sign_nonce(token: str, nonce: str) -> str:
    return f"{nonce}.{hmac.digest(token.encode(), nonce.encode(), 'sha256').hex()}"
