# From the root of the checkout: docker build -f deploy/image/Dockerfile -t guardband:0.2.0 .
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=postgres,kafka,otlp
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY client/src client/src
COPY rules rules
COPY connectors connectors
COPY alerting alerting
COPY monitor monitor
RUN python3 -m venv /usr/local/guardband
ENV PATH=/usr/local/guardband/bin:$PATH
# constraints.txt pins the versions.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --no-compile --constraint constraints.txt ".[$EXTRAS]" \
    && pip uninstall --yes pip setuptools
# The libraries' tests and headers go, and Arrow's optional clients for Flight and the clouds' file systems.
# The rest is compiled now, since nothing can be written at run time.
WORKDIR /usr/local/guardband/lib/python3.11/site-packages
RUN find numpy pandas pyarrow scipy -type d \( -name tests -o -name include \) -prune -exec rm -r {} + \
    && rm pyarrow/libarrow_flight.* pyarrow/libarrow_s3.* pyarrow/libarrow_gcs.* pyarrow/libarrow_azure.* \
    && python3 -m compileall -q .
COPY deploy/image/guardband-sidecar /usr/local/guardband/bin/

FROM python:3.11-slim-bookworm
COPY --from=build /usr/local/guardband /usr/local/guardband
RUN install -d -o 10001 -g 10001 /var/lib/guardband
ENV PATH=/usr/local/guardband/bin:$PATH
USER 10001:10001
# Commands find guardband.yaml here, as in `docker exec NAME guardband status`.
WORKDIR /etc/guardband
EXPOSE 9788
ENTRYPOINT ["guardband"]
CMD ["run"]
