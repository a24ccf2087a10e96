# One image for each service. From the repository's root:
#   docker build --file deploy/Dockerfile --build-arg SERVICE=forge-spawn-mcp .
# Railway passes a service's variables as build arguments, and takes no cache mounts.

FROM rust:1.95-slim-bookworm AS toolchain
RUN cargo install cargo-chef --version 0.1.78 --locked
WORKDIR /src

FROM toolchain AS recipe
COPY . .
RUN cargo chef prepare --recipe-path recipe.json

FROM toolchain AS build
ARG SERVICE
# The dependencies are a layer of their own, which only a change to a manifest rebuilds.
COPY --from=recipe /src/recipe.json .
RUN cargo chef cook --release --package "$SERVICE" --recipe-path recipe.json
COPY . .
RUN cargo build --release --locked --package "$SERVICE"

FROM debian:bookworm-slim
# Any of the three may be given a git URL as FORGE_REPO.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 forge \
    && install --directory --owner forge /repo
ARG SERVICE
COPY --from=build /src/target/release/${SERVICE} /usr/local/bin/
# ENTRYPOINT expands no variable.
RUN ln --symbolic "$SERVICE" /usr/local/bin/forge
USER 10001
WORKDIR /home/forge
ENV HOST=:: PORT=8080
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=3s --start-period=30s \
    CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/$PORT && printf 'GET /ready HTTP/1.0\\r\\n\\r\\n' >&3 && head -n 1 <&3 | grep -q ' 200 '"]
# tini passes SIGTERM on, and reaps what git and the bots' commands leave behind.
ENTRYPOINT ["tini", "--", "forge"]
