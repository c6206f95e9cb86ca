# From the root of a checkout: docker build --file deploy/Dockerfile --tag cenotaph:0.3.1 .

FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY keyvault keyvault
COPY policies policies
COPY src src
RUN python -m venv --without-pip /opt/cenotaph \
    && python -m pip --python /opt/cenotaph/bin/python install --no-cache-dir --constraint constraints.txt ".[service]"

FROM python:3.11-slim-bookworm
# A new volume takes the owner of the folder that it is mounted on.
RUN groupadd --gid 10001 cenotaph \
    && useradd --uid 10001 --gid 10001 --no-log-init --no-create-home --shell /usr/sbin/nologin cenotaph \
    && install --directory --owner 10001 --group 10001 --mode 0700 \
        /home/cenotaph /var/lib/cenotaph/home /var/lib/cenotaph/ledger /var/lib/cenotaph/credentials
COPY --from=build /opt/cenotaph /opt/cenotaph
ENV PATH=/opt/cenotaph/bin:$PATH HOME=/home/cenotaph CENOTAPH_HOME=/var/lib/cenotaph/home PYTHONUNBUFFERED=1
USER 10001:10001
EXPOSE 8400
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8400/readyz')"]
ENTRYPOINT ["cenotaph"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8400"]
