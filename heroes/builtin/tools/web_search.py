"""Web search, through the user's SearXNG if one is configured."""

import httpx2
import msgspec
lazy from ddgs import DDGS
lazy from ddgs.exceptions import DDGSException

from bus.errors import QuestError
from bus.text import to_single_line
from heroes.builtin.bench import Bench, Proposal

_MAX_RESULTS = 8
_TIMEOUT_SECONDS = 20


class _SearchResult(msgspec.Struct):
    title: str | None = None
    url: str | None = None
    content: str | None = None


class _SearxngResponse(msgspec.Struct):
    results: list[_SearchResult]


def propose_web_search(bench: Bench, query: str) -> Proposal:
    """Search the web, for the titles, URLs and summaries of pages.

    Args:
        query: A few keywords, as for a search engine.
    """
    searxng_url = bench.tool_config.searxng_url

    def run_search() -> str:
        results = _query_searxng(searxng_url, query) if searxng_url else _query_ddgs(query)
        rows = map(msgspec.structs.astuple, results[:_MAX_RESULTS])
        paragraphs = ("\n".join(to_single_line(field, 600) for field in row if field) for row in rows)
        return "\n\n".join(paragraphs) or "Nothing was found."

    return Proposal(f"search {searxng_url or 'the web'} for: {query}", run_search, needs="network")


def _query_searxng(base_url: str, query: str) -> list[_SearchResult]:
    url = f"{base_url.removesuffix('/search')}/search"
    try:
        response = httpx2.get(url, params={"q": query, "format": "json"}, timeout=_TIMEOUT_SECONDS)
        if response.status_code == httpx2.codes.FORBIDDEN:
            raise QuestError(f"The SearXNG at {base_url} refuses JSON. Add `json` to its `search.formats`.")
        return msgspec.json.decode(response.raise_for_status().content, type=_SearxngResponse).results
    except (httpx2.HTTPError, msgspec.DecodeError) as error:
        raise QuestError(f"The search at {base_url} failed: {to_single_line(str(error))}") from error


def _query_ddgs(query: str) -> list[_SearchResult]:
    try:
        results = DDGS(timeout=_TIMEOUT_SECONDS).text(query, max_results=_MAX_RESULTS)
    except DDGSException as error:
        raise QuestError(f"The search failed: {to_single_line(str(error))}") from error
    return [_SearchResult(result.get("title"), result.get("href"), result.get("body")) for result in results]
