# The Greenroom server. It holds no app: deploy yours to it with `greenroom deploy`.

FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/greenroom \
    && /opt/greenroom/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.13-slim
COPY --from=build /opt/greenroom /opt/greenroom
RUN useradd --uid 10001 --create-home greenroom && install -d -o greenroom /data
ENV PATH=/opt/greenroom/bin:$PATH HOME=/home/greenroom
USER 10001
# Without GREENROOM_DATABASE, the server keeps a SQLite file here.
WORKDIR /data
VOLUME /data

# Both steps fill caches in the user's home, so that a container compiles and downloads nothing.
RUN greenroom prepare --portable
RUN hf download Xenova/all-MiniLM-L6-v2 tokenizer.json onnx/model_quantized.onnx

ENV GREENROOM_BIND=0.0.0.0:8400
EXPOSE 8400
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import http.client as h, sys; c = h.HTTPConnection('127.0.0.1', 8400); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["greenroom"]
CMD ["serve"]
