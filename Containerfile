# `cer serve` on a CPU. docs/guide/deploying.md says how to run it.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /source/target/release/cer /usr/local/bin/cer
RUN install -d -o 10001 -g 10001 -m 700 /state
USER 10001:10001
VOLUME /state
EXPOSE 8443
ENTRYPOINT ["cer", "serve", "/bundle", "--state", "/state", "--listen", "0.0.0.0:8443", "--tokens", "/secrets/tokens"]
CMD ["--tls-cert", "/secrets/chain.pem", "--tls-key", "/secrets/key.pem"]
