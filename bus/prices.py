"""The prices of model calls, for the agents that report tokens and no cost."""

lazy import genai_prices


def compute_cost(model: str, input_tokens: int = 0, cached_tokens: int = 0, output_tokens: int = 0) -> float | None:
    """Return US dollars, or None if `model` has no known price. `input_tokens` includes `cached_tokens`."""
    usage = genai_prices.Usage(
        input_tokens=input_tokens, cache_read_tokens=min(cached_tokens, input_tokens), output_tokens=output_tokens
    )
    try:
        return float(genai_prices.calc_price(usage, model.rpartition("/")[2]).total_price)
    except LookupError:
        return None
