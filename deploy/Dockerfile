# Build from the repository's root: docker build -f deploy/Dockerfile -t croupier .
# The two images must be of one Debian release.
ARG RUST_IMAGE=rust:1-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

# Debian's etcd, for the compose cluster.
FROM ${BASE_IMAGE} AS etcd
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends etcd-server etcd-client \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o etcd -g etcd -m 700 /data
USER etcd
ENV ETCD_DATA_DIR=/data ETCD_UNSUPPORTED_ARCH=arm64
ENTRYPOINT ["etcd"]

# The workspace with empty crates. It changes only with the manifests and the code generator.
FROM ${BASE_IMAGE} AS skeleton
COPY . /src
RUN cd /src \
    && find . -type f ! -path './proto/codegen/*' ! -name 'Cargo.*' \
        \( -name '*.rs' \( ! -path '*/src/*' -o -name lib.rs -o -name main.rs \) \
        -exec sh -c 'echo "fn main() { }" > "$1"' - {} \; -o -delete \) \
    && find . -type d -empty -delete

FROM ${RUST_IMAGE} AS build
ARG CARGO_PROFILE=release
ENV CARGO_TARGET_DIR=/target CARGO_INCREMENTAL=0
WORKDIR /src
COPY --from=skeleton /src .
RUN cargo build --locked --profile "${CARGO_PROFILE}"
COPY . .
# Cargo goes by file times, and the sources are older than the empty crates' build.
RUN find . -name '*.rs' ! -path './proto/codegen/*' -exec touch {} + \
    && cargo install --locked --profile "${CARGO_PROFILE}" --path . --root /out

FROM ${BASE_IMAGE} AS croupier
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/croupier /usr/local/bin/
COPY examples/data /data
RUN install -d -o 65532 -g 65532 /var/lib/croupier
WORKDIR /var/lib/croupier
USER 65532:65532
EXPOSE 7070
ENTRYPOINT ["croupier"]
