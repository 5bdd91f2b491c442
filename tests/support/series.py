"""A stand-in for the queries that guardband sends to Prometheus, with samples at any time."""

import json
import re

from connectors.prometheus.selectors import parse_selector


class Database:
    """Pass it to `page`. Version 3 leaves out a range's left edge, and version 2 includes it."""

    def __init__(self, version=3):
        self.version, self.series, self.marks = version, {}, {}

    def add(self, name, time, value, **labels):
        self.series.setdefault((name, *labels.items()), {})[round(time * 1000)] = value

    def __call__(self, form):
        if "match[]" in form:
            found = self.range(form["match[]"], round(float(form["start"]) * 1000), form["end"])
            data = sorted({series["metric"]["__name__"] for series in found})
        elif count := re.fullmatch(r"count\((.*)\)", form["query"]):
            found = self.range(count[1], 0, "1e12")
            data = {"result": [{"value": [0, str(len(found))]}] if found else []}
        else:
            query, span = re.fullmatch(r"(.*)\[(\d+)ms\]", form["query"]).groups()
            begin = round(float(form["time"]) * 1000) - int(span) + (self.version == 3)
            data = {"result": self.range(query, begin, form["time"])}
        return json.dumps({"status": "success", "data": data} | self.marks)

    def range(self, query, begin, seconds):
        selector, end, result = parse_selector(query), round(float(seconds) * 1000), []
        for (name, *labels), samples in list(self.series.items()):
            if name == selector.name and selector.matches(dict(labels)):
                values = [[t / 1000, str(v)] for t, v in sorted(samples.items()) if begin <= t <= end]
                result += [{"metric": {"__name__": name, **dict(labels)}, "values": values}] if values else []
        return result
