"""Users' text, made safe for a terminal, a page or a notice."""

import re

# Controls, Unicode's own line breaks, overrides of the direction of writing, and halves of a surrogate pair.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Text with its control characters escaped, so that it cannot control a terminal or forge a log line."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def cut(text: str, most: int) -> str:
    """Truncate text to `most` bytes of UTF-8, so it fits a limit counted in either bytes or characters."""
    encoded = text.encode()
    return text if len(encoded) <= most else encoded[: most - 3].decode(errors="ignore") + "…"


def one_line(text: str, most: int) -> str:
    """Text that is escaped by `plain` and then truncated by `cut`."""
    return cut(plain(text[: most + 1]), most)


def sentences(*parts: str | None) -> str:
    """The parts that are not empty, one after another."""
    return " ".join(filter(None, parts))
