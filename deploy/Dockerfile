# From the root of the checkout:
#   docker build -f deploy/Dockerfile -t ralpel .
#   docker build -f deploy/Dockerfile -t ralpel-kuberay --target kuberay .
FROM python:3.11-slim-bookworm AS base
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/requirements.lock /source
RUN useradd --create-home --uid 1000 lpel && install -d -o lpel -g lpel /home/lpel/state
WORKDIR /home/lpel

# KubeRay needs Ray's dashboard and its agent, which it probes with wget.
FROM base AS kuberay
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
RUN --mount=type=bind,source=requirements.lock,target=/requirements.lock \
    pip install --no-cache-dir --constraint /requirements.lock "ray[default]"
USER 1000

FROM base
COPY --chown=lpel examples examples
USER 1000
EXPOSE 9464
ENTRYPOINT ["lpel"]
# Every address of the container. What reaches it from outside is decided by how the port is published.
CMD ["serve", "--metrics-host", "0.0.0.0"]
