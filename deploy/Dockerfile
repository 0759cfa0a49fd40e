# From the repository's root: docker build --file deploy/Dockerfile --tag deltasplit .
#
# The runtime image needs the builder's glibc or a later one, libgcc, and CA certificates.
ARG BUILDER_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILDER_IMAGE} AS builder
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --bin deltasplit

FROM ${RUNTIME_IMAGE}
COPY --from=builder /source/target/dist/deltasplit /usr/local/bin/deltasplit
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/deltasplit"]
CMD ["--help"]
