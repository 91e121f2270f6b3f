# From the root of a checkout: docker build --file docs/examples/Dockerfile --tag kgrrg .
FROM python:3.12-slim AS wheel
COPY pyproject.toml README.md LICENSE cli.py /source/
COPY kgrrg_sdk /source/kgrrg_sdk
COPY trainer /source/trainer
COPY export /source/export
RUN python -m venv /opt/kgrrg && /opt/kgrrg/bin/pip install --no-cache-dir "/source[server]"

FROM python:3.12-slim
COPY --from=wheel /opt/kgrrg /opt/kgrrg
RUN useradd --system --create-home --home-dir /var/lib/kgrrg kgrrg
USER kgrrg
VOLUME /var/lib/kgrrg
EXPOSE 11112
ENTRYPOINT ["/opt/kgrrg/bin/kgrrg"]
CMD ["listen", "--config", "/etc/kgrrg/kgrrg.toml"]
