# From the repository's root: docker build --file deploy/Dockerfile --tag NAME .
FROM python:3.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements/serve.txt ./
RUN python -m venv /opt/triad \
    && /opt/triad/bin/pip install --only-binary :all: --no-deps --requirement serve.txt
COPY pyproject.toml README.md ./
COPY triad_server triad_server/
# --no-deps leaves out pandas, Matplotlib and the model libraries, which only modelling needs.
RUN /opt/triad/bin/pip wheel --no-deps --wheel-dir dist . \
    && /opt/triad/bin/pip install --no-deps dist/*.whl \
    && /opt/triad/bin/python -I -m triad_server.precompile \
    && /opt/triad/bin/pip uninstall --yes pip setuptools

FROM python:3.11-slim-bookworm
COPY --from=build /opt/triad /opt/triad/
COPY deploy/keep-serving /opt/triad/bin/
ENV PATH=/opt/triad/bin:/usr/local/bin:/usr/bin:/bin
# The user is a number, because Kubernetes cannot check runAsNonRoot against a name.
USER 65532:65532
ENTRYPOINT ["triad"]
CMD ["serve", "/models"]
