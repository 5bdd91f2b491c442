"""A person who opens the pages' forms and submits them later, as a browser would."""

import html
import re
from dataclasses import dataclass

import httpx


def text(reply):
    """What a page says, without its markup."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).replace("= ", "=").split())


@dataclass(frozen=True)
class Form:
    http: httpx.Client
    page: httpx.Response

    @property
    def text(self):
        return text(self.page)

    @property
    def hidden(self):
        fields = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', self.page.text)
        return {name: html.unescape(value) for name, value in fields}

    def submit(self, name, reason="looked into it", **fields):
        assert self.hidden, f"this page has nothing to submit: {self.text}"
        data = self.hidden | {"name": name, "reason": reason} | fields
        origin = {"Origin": str(self.http.base_url).rstrip("/")}
        return self.http.post(self.page.url, data=data, headers=origin, follow_redirects=False)


def open_form(http, act, target, **slice):
    pairs = [f"{field}={value}" for field, value in slice.items()]
    return Form(http, http.get(f"/act/{act}", params={"target": target, "slice": pairs}))


def link(http, path, label):
    """The address behind the first button with this label."""
    found = re.search(rf'href="[./]*(act/[^"]*)">{label}<', http.get(path).text)
    return found and "/" + html.unescape(found[1])


def click(http, path, label):
    return Form(http, http.get(link(http, path, label)))
