"""An application that calls the `openai` client under OpenTelemetry's own instrumentation of it.

Run as `python -m tests.support.openai_app GUARDBAND_URL MODEL CALLS`. The model server is a mock on loopback
that fails every fifth call and, like Ollama, repeats its response ids. Every other call is streamed.
"""

import contextlib
import itertools
import json
import sys

import openai
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.servers.pages import page

USAGE = {"prompt_tokens": 3, "completion_tokens": 10, "total_tokens": 13}


def answer(server, number, model, streamed):
    reply = {"id": f"chatcmpl-{number % 7}", "created": 0, "model": model, "usage": USAGE}
    message = {"role": "assistant", "content": "Hello"}
    reply["choices"] = [{"index": 0, "finish_reason": "stop", "delta" if streamed else "message": message}]
    server.status = 500 if number % 5 == 4 else 200
    server.headers = {"Content-Type": "text/event-stream" if streamed else "application/json"}
    server.body = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n" if streamed else json.dumps(reply)


def main(url, model, calls):
    spans, logs = InMemorySpanExporter(), InMemoryLogRecordExporter()
    tracers, loggers = TracerProvider(), LoggerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    loggers.add_log_record_processor(SimpleLogRecordProcessor(logs))
    OpenAIInstrumentor().instrument(tracer_provider=tracers, logger_provider=loggers)
    with page() as server, openai.OpenAI(base_url=server.url, api_key="none", max_retries=0) as client:
        for number, streamed in zip(range(int(calls)), itertools.cycle((False, True))):
            answer(server, number, model, streamed)
            request = tracers.get_tracer("app").start_as_current_span("POST /chat")
            with request, contextlib.suppress(openai.InternalServerError):
                messages = [{"role": "user", "content": "Hi"}]
                list(client.chat.completions.create(model=model, messages=messages, stream=streamed))
    # Half of the logs come before their spans, and half after.
    emitted, send_logs = logs.get_finished_logs(), OTLPLogExporter(f"{url}/v1/logs", timeout=60).export
    results = [
        send_logs(emitted[: len(emitted) // 2]),
        OTLPSpanExporter(f"{url}/v1/traces", timeout=60).export(spans.get_finished_spans()),
        send_logs(emitted[len(emitted) // 2 :]),
    ]
    assert {result.name for result in results} == {"SUCCESS"}
    print(len(emitted))


if __name__ == "__main__":
    main(*sys.argv[1:])
