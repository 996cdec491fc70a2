# A static binary, so that a step of any image can copy it and run `flowtrace exec`.
FROM rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin flowtrace && cp target/release/flowtrace /flowtrace

# Holds the public root certificates and a non-root user, and no shell.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /flowtrace /usr/local/bin/flowtrace
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["/usr/local/bin/flowtrace"]
CMD ["operator"]
