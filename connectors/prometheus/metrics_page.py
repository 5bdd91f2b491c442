"""Parses the wanted metrics of a `/metrics` page, in Prometheus text or OpenMetrics.

Both formats are read with prometheus-client's lenient parser. Its strict one refuses a whole page for one
counter that reads NaN, or one histogram that was written while a request finished.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from operator import itemgetter

from connectors.source import SourceError

MAX_LINES = 1_000_000
MAX_LINE = 2**16
_STEP = 10_000  # lines parsed at once

# Each pattern starts with the preceding newline, since searching for a literal byte is fast.
_LONG = re.compile(rb"\n[^\n]{%d}" % (MAX_LINE + 1))
_INVALID_LINE = re.compile(
    rb"\n(?![ \t\r]*+(?:[#\n{]|\Z|[\w:]++[ \t]*+\{|[\w:]++[ \t]++(?i:[-+.\d]|nan|inf)))(.*)"
)


class MetricsPage:
    def __init__(self, body: bytes, content_type: str, quoted: Callable[[str], str]) -> None:
        """`quoted` makes a piece of the page safe to show in a message."""
        self._page, self._quoted = b"\n" + body, quoted
        ends = (b"# EOF", b"# EOF\n") if "openmetrics" in content_type else (b"# EOF", b"\n")
        if not self._page.endswith(ends):  # a number cut short would look like a counter reset
            raise SourceError(
                "the page lacks its last newline or `# EOF`: it is cut off, or not a /metrics page"
            )
        if body.count(b"\n") > MAX_LINES:
            raise SourceError(f"the page has more than {MAX_LINES:,} lines")
        if _LONG.search(self._page):
            raise SourceError(f"the page has a line of more than {MAX_LINE >> 10} KiB")
        if stray := _INVALID_LINE.search(self._page):
            raise self._format_error(stray[1].decode(errors="replace"))

    def spellings(self, name: str) -> set[str]:
        """Return the names that the metric may have here. A counter may appear with or without `_total`."""
        stem = name.removesuffix("_total")
        declared = rb'\n# TYPE "?%b(_total)?"? counter' % re.escape(stem.encode())
        return {stem, f"{stem}_total"} if re.search(declared, self._page) else {name}

    def samples(self, names: set[str]) -> Iterator[tuple[str, dict[str, str], float]]:
        """The name, labels and value of each series with one of these names, or with its name in quotes."""
        from prometheus_client.parser import text_string_to_metric_families

        among = b"|".join(re.escape(name.encode()) for name in sorted(names))
        found = re.finditer(rb"\n[ \t]*+((?:(%b)[ \t{]|\{).*)" % among, self._page)
        try:
            for name, lines in itertools.groupby(found, itemgetter(2)):
                # With a TYPE line the parser builds one family for all lines, and not one for each.
                heading = [f"# TYPE {name.decode()} gauge"] if name else []
                while some := [line[1].decode() for line in itertools.islice(lines, _STEP)]:
                    for family in text_string_to_metric_families("\n".join(heading + some)):
                        yield from ((one.name, one.labels, float(one.value)) for one in family.samples)
        except (ValueError, IndexError, OverflowError) as error:
            raise self._format_error(str(error)) from None

    def _format_error(self, cause: str) -> SourceError:
        return SourceError(f"the page is not in Prometheus format: {self._quoted(cause)!r}")
