"""Parse units, which tell a count per row from a rate or a gauge."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from glnode.series.settings import Rule

_MULTIPLIERS = {
    "": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "G": 1e9, "Bil": 1e9, "T": 1e12, "Tri": 1e12,
    "m": 1e-3, "u": 1e-6, "μ": 1e-6, "n": 1e-9, "Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40,
}  # fmt: skip
_PERIODS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_MULTIPLIER = "Mil|Bil|Tri|[kKMGT]"
_PERIOD = "(?i:s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)"
_EVENTS = "(?i:reqs?|requests?|ops?|c|counts?|p|packets?|rd|wr|io|evts?|events?|msgs?|rec|rows|hits|calls)"
_PREFIX = "[KMGT]i|[kKMGTmuμn]"
# Valid for Python and for Arrow's RE2. A known quantity is tried first, so `msg/s` has no milli prefix.
UNIT_PATTERN = (
    rf"(?:(?P<prefix>{_PREFIX})??(?P<quantity>{_EVENTS}|[bB]|bits?|)|(?P<other>[A-Za-z]+))"
    rf"(?: ?/ ?| ?per )(?P<period>{_PERIOD})"
    rf"|(?P<short_prefix>{_PREFIX})??(?:(?i:(?:req|io|[rqtwceom])p(?P<short_period>[sm]))|Hz)"
    r"|(?P<gauge>%|[mμn]?s)|(?P<count>reqs?|requests)|"
)
SUFFIX_PATTERN = rf" ?(?P<multiplier>{_MULTIPLIER})?? ?(?:{UNIT_PATTERN})"

_SUFFIX = re.compile(SUFFIX_PATTERN)
_RATE_HINT = re.compile(r"(?i)/|per|p[sm]|rate|hz")
_RATE_IN_NAME = re.compile(
    rf"[(\[](?:1(?=/))?(?P<unit>[^()\[\]]+)[)\]]$"
    rf"|(?:^|[\s_.:,-])(?P<word>(?i:[rqt]p[sm]|reqps|iops)"
    rf"|(?i:reqs?|requests|ops|events|hits|calls) ?/ ?{_PERIOD})$"
    rf"|(?:^|[\s_.:-]|(?<=[a-z])(?=P))(?i:per)[\s_-]?(?P<period>(?i:sec|second|min|minute)|(?<=[\s_])s)$"
)
_PROMQL_RATE = re.compile(r"\bi?rate ?\(|:i?rate\d+[smh]$|(?i:requests?[\s_-]?rate)$")


class Unit(NamedTuple):
    dimension: str  # values of one dimension can be converted into each other; empty for a bare number
    multiplier: float = 1.0
    period_s: int = 1  # a rate is divided by it

    @property
    def rule(self) -> Rule | None:
        return None if self.dimension in ("", "count") else "mean"


@lru_cache(maxsize=1024)
def parse_unit(suffix: str) -> Unit | None:
    """Parse the text after a number, such as `K req/s`. Return None if it is not a known unit."""
    if len(suffix) > 40 or not (match := _SUFFIX.fullmatch(unicodedata.normalize("NFKC", suffix))):
        return None
    multiplier = _MULTIPLIERS[match["multiplier"] or ""]
    multiplier *= _MULTIPLIERS[match["prefix"] or match["short_prefix"] or ""]
    if match["gauge"] or match["count"]:
        return Unit(match["gauge"] or "count", multiplier)
    if not (period := match["period"] or match["short_period"] or ("s" if suffix.endswith("Hz") else "")):
        return Unit("", multiplier)
    quantity = match["other"] or (match["quantity"] if (match["quantity"] or "").lower()[:1] == "b" else "")
    return Unit(f"{quantity}/time", multiplier, _PERIODS_S[period[0].lower()])


def parse_rate_unit(text: str) -> Unit | None:
    unit = parse_unit(text)
    return unit if unit and unit.dimension.endswith("/time") else None


def find_rate_in_name(name: str) -> Unit | None:
    """Return the rate unit of a header or series name: `shop (req/s)`, `shop_rps` or `rate(x[5m])`."""
    if not _RATE_HINT.search(name):
        return None
    if _PROMQL_RATE.search(name):
        factor = re.search(r"\* ?(60|3600)\b|\b(60|3600) ?\*", name)
        return Unit("/time", period_s=int(factor[1] or factor[2]) if factor else 1)
    if match := _RATE_IN_NAME.search(name):
        return parse_rate_unit(match["unit"] or match["word"] or f"/{match['period']}")
    return None
