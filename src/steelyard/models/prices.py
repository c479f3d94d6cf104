"""What tokens cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from steelyard.records.messages import Usage


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens. Each of `tiers` takes over for prompts longer than its token count."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    tiers: Sequence[tuple[int, "Price"]] = ()

    @property
    def free(self) -> bool:
        return not (self.input or self.output or self.cache_read or self.cache_write or self.tiers)

    def cost(self, usage: Usage | None) -> float | None:
        """The cost of a call, which is unknown if its tokens are."""
        if usage is None:
            return 0.0 if self.free else None
        for start, tier in reversed(self.tiers):
            if usage.prompt > start:
                return tier.cost(usage)
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        uncached = usage.input * self.input + usage.output * self.output
        return (uncached + usage.cache_read * read + usage.cache_write * write) / 1e6

    def times(self, factor: float) -> "Price":
        read, write = (rate and rate * factor for rate in (self.cache_read, self.cache_write))
        tiers = [(start, tier.times(factor)) for start, tier in self.tiers]
        return Price(self.input * factor, self.output * factor, read, write, tiers)


FREE = Price(0, 0)


def list_price(model: str, url: str, provider: str) -> Price | None:
    """The price in the genai-prices package: the server's own if it is known, else the provider's."""
    import genai_prices

    usage = genai_prices.Usage(input_tokens=1, output_tokens=1)
    places: list[dict[str, Any]] = [{"provider_api_url": url}, {"provider_id": provider}]
    for where in places:
        try:
            listed = genai_prices.calc_price(usage, model, **where).model_price
        except LookupError:
            continue
        rates = [getattr(listed, f"{kind}_mtok") for kind in ("input", "output", "cache_read", "cache_write")]
        if rates[0] is None or rates[1] is None:
            return None
        starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
        tiers = [(start, Price(*(_rate(rate, start) for rate in rates))) for start in starts]
        base = [_rate(rate, -1) for rate in rates]
        return Price(base[0], base[1], base[2], base[3], tiers)
    return None


def is_listed_provider(url: str) -> bool:
    """Whether an address is that of a provider in the genai-prices package, and not of a model deployed there."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider(None, None, url).id not in ("modal", "databricks")
    except LookupError:
        return False


def _rate(rate: Any, start: int) -> Any:
    if not hasattr(rate, "tiers"):
        return None if rate is None else float(rate)
    return float([rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1])
