"""Users' text, made safe for a terminal, a page or a notice."""

import re

# Controls, Unicode's own line breaks, overrides of the direction of writing, and halves of a surrogate pair.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Text with its control characters spelt out, so that it cannot drive a terminal or forge a line."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def cut(text: str, most: int) -> str:
    """At most so many bytes of UTF-8, which is within a limit however a service counts its characters."""
    encoded = text.encode()
    return text if len(encoded) <= most else encoded[: most - 3].decode(errors="ignore") + "…"


def one_line(text: str, most: int) -> str:
    return cut(plain(text[: most + 1]), most)
