# syntax=docker/dockerfile:1
# An image that serves one locked agent. docs/reference/deploy.md explains it.
#   docker build --build-context agent=PATH/TO/THE/AGENT -t my-agent .

# --build-context replaces this empty stage with the agent's folder.
FROM scratch AS agent

# Many MCP servers need Node.js.
FROM node:22-trixie-slim
# Debian keeps only the latest version of a package, so a pinned one would soon be gone.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates git python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --no-log-init agent

ARG EXTRAS=batch,otel
COPY pyproject.toml README.md __main__.py /opt/source/
COPY hookspecs /opt/source/hookspecs
COPY host /opt/source/host
COPY builtin_plugins /opt/source/builtin_plugins
RUN python3 -m venv /opt/agenthost && /opt/agenthost/bin/pip install --no-cache-dir "/opt/source[$EXTRAS]"
ENV PATH="/opt/agenthost/bin:$PATH" AGENTHOST_HOME=/home/agent/state

COPY --from=agent --chown=10001:10001 --exclude=**/.env* --exclude=**/.git --exclude=**/.venv --exclude=agent.local.* / /srv/agent
USER 10001
WORKDIR /srv/agent
RUN agenthost sync --locked -c agent.toml

EXPOSE 8000
# tini reaps the processes that servers and commands leave behind.
ENTRYPOINT ["tini", "--", "agenthost"]
CMD ["serve", "--http", "0.0.0.0:8000", "--locked", "--log-format", "json", "-c", "agent.toml"]
