# From the repository's root: docker build -f deploy/Dockerfile -t spanloom .

FROM rust:1.100.1-trixie AS build
WORKDIR /src
# .dockerignore lists what this copies. The viewer is embedded as it is, so there is no Node step.
COPY . .
RUN cargo build --release --locked

FROM debian:trixie-slim
# curl is for the health check, and git for agents' commands. tini reaps what those leave behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --user-group --create-home spanloom \
    && install -d -o spanloom -g spanloom -m 700 /data \
    && install -d -o spanloom -g spanloom /workspace
COPY --from=build /src/target/release/spanloom /usr/local/bin/
COPY LICENSE-* /usr/share/doc/spanloom/

USER 1000:1000
ENV SPANLOOM_DATA=/data
WORKDIR /workspace
VOLUME ["/data", "/workspace"]
EXPOSE 7717
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:7717/healthz"]
ENTRYPOINT ["tini", "--", "spanloom"]
CMD ["serve", "--listen", "0.0.0.0:7717", "--workspace", "/workspace"]
