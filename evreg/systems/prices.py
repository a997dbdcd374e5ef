"""The tokens that a reply used, and what they cost: the config's price, else the offline list in genai-prices."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

from evreg.models.config import SystemSpec

CHARACTERS_PER_TOKEN = 4
NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}
_OPENAI_COUNTS = {"chat": ("prompt_tokens", "completion_tokens"), "responses": ("input_tokens", "output_tokens")}


def price_list() -> Any:
    from genai_prices.data_snapshot import get_snapshot  # slow to load

    return get_snapshot()


def counted_usage(reported: Any, vendor: str, api: str = "default", searches: int = 0) -> dict[str, int]:
    """A reply's usage under genai-prices' names, as `vendor` and `api` are. Empty if it is unknown.

    `input_tokens` includes cached ones, and `output_tokens` includes reasoning.
    """
    try:
        if api in _OPENAI_COUNTS and (total := reported.get("total_tokens")):
            sent, received = _OPENAI_COUNTS[api]
            # Gemini and xAI count thinking in the total alone.
            reported = reported | {received: max(reported.get(received) or 0, total - reported[sent])}
        reply = {"usage": reported, "usageMetadata": reported}
        _, usage = price_list().find_provider(None, vendor, None).extract_usage(reply, api_flavor=api)
    except (LookupError, ValueError, TypeError, AttributeError):
        return {}
    counts = {name: count for name, count in ({"web_searches": searches} | vars(usage)).items() if count}
    return counts and NO_TOKENS | counts  # a server that does not count may say 0 for everything


@cache
def _listed_model(model: str, vendor: str, address: str) -> Any:
    """The seller and its model, or None. An unknown address is taken for a gateway to the vendor's own models."""
    for vendor_id, url in ((None, address), (vendor, None)) if address else ((vendor, None),):
        with suppress(LookupError):
            return price_list().find_provider_model(model, None, vendor_id, url)
    return None


@lru_cache  # it is slow, and a chat call is priced both for its output and for its recording
def _dollars(model: str, vendor: str, address: str, counts: frozenset[tuple[str, int]]) -> float | None:
    from genai_prices import Usage

    with suppress(ValueError):  # counts that contradict each other
        if listed := _listed_model(model, vendor, address):
            usage = Usage.from_raw(SimpleNamespace(**dict(counts)))  # leaves out what a plug-in counts by other names
            return float(listed[1].calc_price(usage, listed[0]).total_price)
    return None


def list_price(usage: Mapping[str, Any], names: Iterable[str | None], vendor: str, address: str) -> float | None:
    """At the price of the first of the model's `names` that is listed."""
    model = next((name for name in names if name and _listed_model(name, vendor, address)), None)
    counts = frozenset((name, round(count)) for name, count in usage.items() if count)
    return _dollars(model, vendor, address, counts) if model and usage else None


def cost_of(spec: SystemSpec, usage: Mapping[str, Any], served: str = "", address: str = "") -> float | None:
    """US dollars, or None where the usage or the price is unknown."""
    price = spec.price
    if price and not (price.input or price.output):
        return 0.0
    if usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None
    if price:
        dollars = usage["input_tokens"] * price.input + usage["output_tokens"] * price.output
        for rate, name in ((price.cache_read, "cache_read_tokens"), (price.cache_write, "cache_write_tokens")):
            dollars += 0 if rate is None else usage.get(name, 0) * (rate - price.input)
        return float(dollars) / 1e6
    if not spec.chat:
        return None
    return list_price(usage, (served, spec.model.id), spec.chat.provider.removesuffix("-responses"), address)
