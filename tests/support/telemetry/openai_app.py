"""An application that calls the `openai` client under one of the instrumentations of it.

Run as `python -m tests.support.telemetry.openai_app GUARDBAND_URL MODEL CALLS [INSTRUMENTATION]`. The model
server is a mock on loopback that fails every fifth call, answers with the name of a snapshot and, like
Ollama, repeats its response ids. Every other call is streamed. Each is two levels below a request that names
its user.
"""

import contextlib
import importlib
import itertools
import json
import random
import sys

import openai
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.servers.pages import page

INSTRUMENTATIONS = {
    "genai": "opentelemetry.instrumentation.genai.openai",
    "openinference": "openinference.instrumentation.openai",
    "openllmetry": "opentelemetry.instrumentation.openai",
}
USAGE = {"prompt_tokens": 3, "completion_tokens": 10, "total_tokens": 13}


def answer(server, number, model, streamed):
    reply = {"id": f"chatcmpl-{number % 7}", "created": 0, "model": f"{model}-0806", "usage": USAGE}
    message = {"role": "assistant", "content": "Hello"}
    reply["choices"] = [{"index": 0, "finish_reason": "stop", "delta" if streamed else "message": message}]
    server.status = 500 if number % 5 == 4 else 200
    server.headers = {"Content-Type": "text/event-stream" if streamed else "application/json"}
    server.body = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n" if streamed else json.dumps(reply)


def main(url, model, calls, instrumentation="genai"):
    spans, logs = InMemorySpanExporter(), InMemoryLogRecordExporter()
    tracers, loggers = TracerProvider(), LoggerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    loggers.add_log_record_processor(SimpleLogRecordProcessor(logs))
    instrumentor = importlib.import_module(INSTRUMENTATIONS[instrumentation]).OpenAIInstrumentor()
    instrumentor.instrument(tracer_provider=tracers, logger_provider=loggers)
    with page() as server, openai.OpenAI(base_url=server.url, api_key="none", max_retries=0) as client:
        for number, streamed in zip(range(int(calls)), itertools.cycle((False, True))):
            answer(server, number, model, streamed)
            start = tracers.get_tracer("app").start_as_current_span
            request = start("POST /chat", attributes={"user.id": f"u{number % 4}"})
            chain = start("answer", attributes={"openinference.span.kind": "CHAIN"})
            with request, chain, contextlib.suppress(openai.InternalServerError):
                messages = [{"role": "user", "content": "Hi"}]
                list(client.chat.completions.create(model=model, messages=messages, stream=streamed))
    # Half of the logs come before their spans, and half after.
    emitted, send_logs = logs.get_finished_logs(), OTLPLogExporter(f"{url}/v1/logs", timeout=60).export
    # Spans come in no order, so that a parent may be in an earlier request, the same one or a later one.
    finished = random.Random(0).sample(spans.get_finished_spans(), len(spans.get_finished_spans()))
    send_spans = OTLPSpanExporter(f"{url}/v1/traces", timeout=60).export
    results = [
        send_logs(emitted[: len(emitted) // 2]),
        *(send_spans(finished[part::3]) for part in range(3)),
        send_logs(emitted[len(emitted) // 2 :]),
    ]
    assert {result.name for result in results} == {"SUCCESS"}
    print(len(emitted))


if __name__ == "__main__":
    main(*sys.argv[1:])
