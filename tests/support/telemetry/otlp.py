"""OTLP export requests in JSON, written as the specification spells them."""

import time

AT = float(int(time.time()))
TRACE = "5B8EFFF798038103D269B633813FC60C"


def attributes(values):
    kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
    return [{"key": k, "value": {kinds[type(v)]: str(v) if type(v) is int else v}} for k, v in values.items()]


def span(number, values, parent=None, at=AT):
    return {
        "traceId": TRACE,
        "spanId": f"{number:016X}",
        "parentSpanId": f"{parent:016X}" if parent else "",
        "name": "chat",
        "startTimeUnixNano": str(int(at) * 10**9 - 250_000_000),
        "endTimeUnixNano": str(int(at) * 10**9),
        "attributes": attributes(values),
    }


def evaluation(number, name, score, values=None, at=AT):
    result = {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": score}
    return {
        "traceId": TRACE,
        "spanId": f"{number:016X}",
        "eventName": "gen_ai.evaluation.result",
        "timeUnixNano": str(int(at) * 10**9),
        "attributes": attributes(result | (values or {})),
    }


RESOURCE = {"attributes": attributes({"service.name": "shop"})}


def traces(*spans):
    return {"resourceSpans": [{"resource": RESOURCE, "scopeSpans": [{"spans": list(spans)}]}]}


def logs(*records):
    return {"resourceLogs": [{"resource": RESOURCE, "scopeLogs": [{"logRecords": list(records)}]}]}
