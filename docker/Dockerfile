# Both images are built from the repository's root; see README.md beside this file.

# Any image with glibc, Python 3.10 or later, and pip.
ARG BASE=pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
# The daemon is one static program, so any image will do.
ARG DAEMON_BASE=scratch

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE go.mod go.sum ./
COPY tools tools
COPY preload preload
COPY cmd cmd
COPY internal internal
COPY python python
ARG GOPROXY
ARG PIP_INDEX_URL
# An editable install compiles into this folder, with compilers from PyPI.
RUN --mount=type=cache,target=/root/.cache --mount=type=cache,target=/root/go \
    python3 -m pip install --no-deps --prefix /tmp/unused --editable . \
    && install -d -m 1777 /empty/cache /empty/run/gofetch /empty/tmp

FROM ${DAEMON_BASE} AS daemon
LABEL org.opencontainers.image.title="GoFetch daemon" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /empty/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/build/bin/gofetch /usr/local/bin/
COPY LICENSE /usr/share/doc/gofetch/
# A cache directory must belong to its user, and a volume belongs to root.
ENV PATH=/usr/local/bin:/usr/bin:/bin GOFETCH_SOCKET=/run/gofetch/daemon.sock GOFETCH_CACHE_DIR=/cache/gofetch
ENTRYPOINT ["gofetch"]
CMD ["daemon"]

FROM ${BASE} AS pytorch
LABEL org.opencontainers.image.title="PyTorch with GoFetch" org.opencontainers.image.licenses="Apache-2.0"
ARG PIP_INDEX_URL
RUN (command -v python || ln -s "$(command -v python3)" /usr/local/bin/python) \
    && (python -c 'import torch, torchvision' 2>/dev/null \
        || PIP_BREAK_SYSTEM_PACKAGES=1 python -m pip install --no-cache-dir torch torchvision)
COPY --from=build /src/build/bin /opt/gofetch/build/bin
COPY --from=build /src/python /opt/gofetch/python
COPY LICENSE /opt/gofetch/
COPY benchmarks /opt/gofetch/benchmarks
COPY examples /opt/gofetch/examples
COPY docker/gofetch.pth /opt/gofetch/
# The link lets `python -m benchmarks.run_all` be found from any folder.
RUN packages=$(python -c 'import site; print(site.getsitepackages()[0])') \
    && install -D -m 644 /opt/gofetch/gofetch.pth "$packages/gofetch.pth" \
    && install -m 644 /opt/gofetch/python/gofetch/_boot/gofetch_auto.py "$packages/" \
    && ln -s /opt/gofetch/build/bin/gofetch /usr/local/bin/ \
    && ln -s ../benchmarks /opt/gofetch/python/ \
    && python -m compileall -q /opt/gofetch/python "$packages/gofetch_auto.py" \
    && install -d -m 1777 /cache /run/gofetch /app/data /app/models
ENV GOFETCH_AUTO=1 GOFETCH_OUT=/app/models/benchmarks
WORKDIR /app
