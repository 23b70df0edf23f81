# From the root of the repository: docker build -f deploy/Dockerfile -t leveret:0.1.0 .

FROM mambaorg/micromamba:2 AS micromamba

FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libclang1-14 libclang-common-14-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=micromamba /bin/micromamba /usr/local/bin/
# conda takes conda-forge's RocksDB. source compiles it, in about half an hour of CPU time.
ARG ROCKSDB=conda
ENV XDG_CACHE_HOME=/opt
WORKDIR /src
COPY . .
# The binary looks for RocksDB's libraries where it was linked, so they keep their paths.
RUN --mount=type=cache,id=leveret-crates,target=/usr/local/cargo/registry \
    --mount=type=cache,id=leveret-rocksdb,target=/opt/leveret \
    --mount=type=cache,id=leveret-target,target=/src/target \
    scripts/with-rocksdb cargo build --release --locked \
    && install -D target/release/leveret /image/usr/local/bin/leveret \
    && ldd target/release/leveret | awk '$3 ~ "^/opt/" { print $3 }' | xargs -r cp --parents -t /image \
    && find /image -type f -exec strip --strip-debug {} + \
    && install -D -m 644 LICENSE /image/usr/share/doc/leveret/LICENSE

FROM debian:bookworm-slim
RUN useradd --uid 10001 --user-group --no-log-init --home-dir /var/lib/leveret --shell /usr/sbin/nologin leveret \
    && install -d -o leveret -g leveret -m 700 /var/lib/leveret
COPY --from=build /image /
ENV LEVERET_BIND=0.0.0.0 LEVERET_DATA_DIR=/var/lib/leveret
USER 10001:10001
VOLUME /var/lib/leveret
EXPOSE 1883 5671 5672 8883 15671 15672 15675 15676 25672
ENTRYPOINT ["leveret"]
CMD ["serve"]
