FROM debian:12 AS builder
WORKDIR /weft
# The build's packages get a layer of their own, which outlives a change to the source.
COPY scripts/setup scripts/
RUN scripts/setup dpkg-dev file
COPY . .
RUN scripts/package system

FROM debian:12-slim
# The Hub and buckets need the certificates, and `weft plugins install` needs pip.
RUN --mount=from=builder,source=/weft/build/packages,target=/packages \
    apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      /packages/weft_*.deb ca-certificates openmpi-bin python3-pip && \
    rm -rf /var/lib/apt/lists/*
# `--build-arg PLUGIN=tpu` adds libtpu, whose use is under Google Cloud's terms.
ARG PLUGIN=
RUN if [ -n "$PLUGIN" ]; then weft plugins install "$PLUGIN"; fi
WORKDIR /work
CMD ["weft", "--help"]
