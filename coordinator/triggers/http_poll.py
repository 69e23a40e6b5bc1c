"""Fetching a polled URL with a conditional GET."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

import httpx2

from bus import limits
from bus.errors import QuestError

_TIMEOUT_SECONDS = 30
_VALIDATOR_HEADERS = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}  # request header: response header


class PollResponse(NamedTuple):
    body: bytes
    conditional_headers: dict[str, str]  # for the next request


def fetch_url(url: str, conditional_headers: Mapping[str, str]) -> PollResponse | None:
    """Return None on 304 Not Modified. Error messages omit `url`, which may contain a secret."""
    try:  # httpx's own timeouts apply to each read, so a slow stream would never exceed them
        return asyncio.run(asyncio.wait_for(_send_request(url, conditional_headers), _TIMEOUT_SECONDS))
    except TimeoutError:
        raise QuestError(f"The request to the source timed out after {_TIMEOUT_SECONDS}s.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise QuestError(f"The source could not be read: {str(error) or type(error).__name__}") from None


async def _send_request(url: str, headers: Mapping[str, str]) -> PollResponse | None:
    client = httpx2.AsyncClient(follow_redirects=True, timeout=None)
    async with client, client.stream("GET", url, headers=headers) as response:
        if headers and response.status_code == httpx2.codes.NOT_MODIFIED:
            return None
        if not response.is_success:
            raise QuestError(f"The source answered {response.status_code} {response.reason_phrase}.")
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > limits.MAX_DEFINITION_BYTES:
                raise QuestError(f"The response is over the limit of {limits.MAX_DEFINITION_BYTES // limits.MB} MB.")
        values = {name: response.headers.get(validator, "") for name, validator in _VALIDATOR_HEADERS.items()}
        return PollResponse(bytes(body), {name: value for name, value in values.items() if value and value.isascii()})
