# Takes Spanloom's spans over OTLP and sends each to both Jaeger and Tempo.
# Written for Collector 0.144 or later, in a container on a network with `jaeger` and `tempo`.
# It listens on all of the container's interfaces and asks for no key, so publish its ports on
# 127.0.0.1 only. docs/export.md has the commands.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  # Over this limit the Collector turns spans away, and Spanloom keeps them queued.
  memory_limiter:
    check_interval: 1s
    limit_mib: 512

exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER_ENDPOINT:-jaeger:4317}
    tls:
      insecure: true
    # Spanloom does not resend what the Collector has accepted, so the Collector must not give up.
    retry_on_failure:
      max_elapsed_time: 0s
  otlp_grpc/tempo:
    endpoint: ${env:TEMPO_ENDPOINT:-tempo:4317}
    tls:
      insecure: true
    retry_on_failure:
      max_elapsed_time: 0s

service:
  pipelines:
    traces:
      receivers: [otlp]
      # No batching: Spanloom's batches are already sized to fit both back ends.
      processors: [memory_limiter]
      exporters: [otlp_grpc/jaeger, otlp_grpc/tempo]
