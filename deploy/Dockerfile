# The glnode image. From the repository's root:
#   docker build --file deploy/Dockerfile --tag glnode .
# Add `--build-arg TORCH=true` for the paper profile and for torch plug-ins.
# The base is Debian with Python 3.11 or later.
ARG BASE_IMAGE=python:3.15-slim-trixie

FROM ${BASE_IMAGE} AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends iproute2 wget \
    && apt-get clean && rm -rf /var/lib/apt/lists/*

FROM base AS installer
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 UV_NO_CACHE=1
ENV VIRTUAL_ENV=/opt/glnode PATH=/opt/uv/bin:$PATH
RUN python -m venv --without-pip /opt/glnode && python -m venv /opt/uv && /opt/uv/bin/pip install uv==0.14.1
WORKDIR /src

# The libraries and the package are separate layers, so a change to the source reinstalls no library.
FROM installer AS package
COPY pyproject.toml constraints.txt README.md ./
RUN uv pip compile --quiet --no-deps --no-header --no-annotate \
    --constraint constraints.txt pyproject.toml --output-file requirements.txt
COPY glnode glnode
RUN uv pip install --quiet --compile-bytecode --no-deps .

FROM installer AS libraries
COPY --from=package /src/requirements.txt /src/constraints.txt ./
# These libraries ship their test suites, which are 100 MB with bytecode.
RUN uv pip install --quiet --constraint constraints.txt --requirement requirements.txt \
    && cd /opt/glnode/lib/python*/site-packages \
    && find matplotlib networkx pandas pyarrow scipy -type d -name tests -prune -exec rm -r {} + \
    && python -m compileall -q -j 0 .
ENV UV_COMPILE_BYTECODE=1
ARG TORCH=false
# An empty TORCH_INDEX takes torch from the default index, whose Linux build has gigabytes of CUDA libraries.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN case "$TORCH" in \
        true) if [ -n "$TORCH_INDEX" ]; then \
                uv pip install --constraint constraints.txt --index-url "$TORCH_INDEX" --no-deps torch; \
            fi && uv pip install --constraint constraints.txt torch ;; \
        false) ;; \
        *) echo "TORCH must be true or false, not $TORCH" >&2; exit 1 ;; \
    esac

FROM base
RUN useradd --uid 10001 --user-group --home-dir /var/lib/glnode glnode \
    && install --directory --owner glnode --group glnode /var/lib/glnode /var/lib/glnode-testbed
COPY --from=libraries /opt/glnode /opt/glnode
COPY --from=package /opt/glnode /opt/glnode
ENV VIRTUAL_ENV=/opt/glnode PATH=/opt/glnode/bin:$PATH PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1
WORKDIR /var/lib/glnode
USER 10001:10001
ENTRYPOINT ["glnode"]
CMD ["run"]
# The check tries HTTP, then HTTPS. The certificate names the node's public host, so it is not verified on
# loopback. setpriv keeps the check unprivileged where a container starts as root to shape its links.
HEALTHCHECK --interval=5s --timeout=4s --start-period=120s \
    CMD for scheme in http https; do \
            $([ "$(id -u)" = 0 ] && echo setpriv --reuid glnode) \
            wget --quiet --no-proxy --no-check-certificate --tries 1 --output-document /dev/null \
            "$scheme://127.0.0.1:${GLNODE_API_PORT:-8470}/readyz" && exit 0; \
        done; exit 1
