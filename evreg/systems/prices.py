"""What tokens cost: the config's price, else the offline list in genai-prices."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from evreg.models.config import SystemSpec

CHARACTERS_PER_TOKEN = 4
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "web_searches",
)


@cache
def listed_model(model: str, provider: str, address: str) -> Any:
    """An unknown address is taken for a gateway to the provider's own models. Others have no price there."""
    from genai_prices.data_snapshot import get_snapshot

    for provider_id, url in ((None, address), (provider, None)) if address else ((provider, None),):
        try:
            return get_snapshot().find_provider_model(model, None, provider_id, url)
        except LookupError:
            continue
    return None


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
    vendor = spec.chat.provider.removesuffix("-responses")
    names = filter(None, (served, spec.model.id))
    listed = next(filter(None, (listed_model(name, vendor, address) for name in names)), None)
    if listed is None:
        return None

    from genai_prices import Usage

    provider, model = listed
    try:
        counted = Usage(**{name: round(usage[name]) for name in _COUNTS if usage.get(name)})
        return float(model.calc_price(counted, provider).total_price)
    except ValueError:  # counts that contradict each other
        return None
