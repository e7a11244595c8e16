//! Metrics, by OTLP. Their sums are cumulative, so an export that fails is made up for by the next.

use std::{mem::DropGuard, time::Duration};

use anyhow::Result;
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, Meter, MeterProvider},
};
use opentelemetry_otlp::MetricExporter;
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    metrics::{
        PeriodicReader, SdkMeterProvider, Temporality, data::ResourceMetrics,
        exporter::PushMetricExporter,
    },
};
use tokio::{
    runtime::{Builder, Runtime},
    task::spawn_blocking,
    time::timeout,
};

use super::transport;
use crate::{
    config::{ExportConfig, Protocol},
    telemetry::{self, names, values},
    types::{SetupError, Usage},
};

/// How long a process that is about to exit waits for the last export.
const LAST_EXPORT: Duration = Duration::from_secs(1);

pub struct Metrics {
    provider: SdkMeterProvider,
    meter: Meter,
    tokens: Histogram<u64>,
    duration: Histogram<f64>,
    cost: Counter<f64>,
}

/// The SDK exports from a thread of its own, even while the program's tokio runtime is ending.
struct OnTokio(MetricExporter, DropGuard<Runtime, fn(Runtime)>);

impl Metrics {
    pub fn start(config: &ExportConfig) -> Result<Self, SetupError> {
        Self::try_start(config).map_err(transport::unusable)
    }

    fn try_start(config: &ExportConfig) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let runtime = DropGuard::new(runtime, Runtime::shutdown_background as fn(_));
        let (builder, inside) = (MetricExporter::builder(), runtime.enter());
        let exporter = match config.protocol {
            Protocol::Grpc => transport::grpc(builder.with_tonic(), config).build()?,
            Protocol::HttpProtobuf => {
                transport::http(builder.with_http(), config, Default::default())?.build()?
            }
        };
        drop(inside);
        let reader = PeriodicReader::builder(OnTokio(exporter, runtime));
        let mut resource = telemetry::resource();
        // Processes on one host must not write to one series.
        resource
            .entry("service.instance.id")
            .or_insert(format!("{:016x}", fastrand::u64(..)).into());
        let provider = SdkMeterProvider::builder()
            .with_reader(reader.with_interval(config.interval).build())
            .with_resource(
                Resource::builder_empty().with_attributes(values::from_json(resource)).build(),
            )
            .build();
        let meter = provider.meter("spanloom");
        // The bounds are those that the conventions advise.
        let bounds =
            |first: f64, factor: f64| (0..14).map(|step| first * factor.powi(step)).collect();
        let tokens = meter.u64_histogram("gen_ai.client.token.usage").with_unit("{token}");
        let duration = meter.f64_histogram("gen_ai.client.operation.duration").with_unit("s");
        Ok(Self {
            tokens: tokens.with_boundaries(bounds(1.0, 4.0)).build(),
            duration: duration.with_boundaries(bounds(0.01, 2.0)).build(),
            cost: meter.f64_counter("spanloom.cost").with_unit("{USD}").build(),
            meter,
            provider,
        })
    }

    /// `read` is called at each export, on a thread that may block.
    pub fn gauge(
        &self,
        name: &'static str,
        unit: &'static str,
        read: impl Fn() -> Option<usize> + Send + Sync + 'static,
    ) {
        let gauge = self.meter.u64_observable_gauge(name).with_unit(unit);
        gauge
            .with_callback(move |it| {
                read().into_iter().for_each(|value| it.observe(value as u64, &[]))
            })
            .build();
    }

    /// Counts one attempt. `error` is its `error.type`.
    pub fn model_call(
        &self,
        (provider, model): (&'static str, &str),
        took: Duration,
        usage: Usage,
        error: Option<&str>,
    ) {
        let call = [
            KeyValue::new(names::OPERATION, "chat"),
            KeyValue::new(names::PROVIDER, provider),
            KeyValue::new(names::REQUEST_MODEL, model.to_owned()),
        ];
        let with = |more: Option<KeyValue>| Vec::from_iter(call.iter().cloned().chain(more));
        let error = error.map(|kind| KeyValue::new(names::ERROR_TYPE, kind.to_owned()));
        self.duration.record(took.as_secs_f64(), &with(error));
        for (kind, count) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
            let labels = with(Some(KeyValue::new("gen_ai.token.type", kind)));
            count.into_iter().for_each(|count| self.tokens.record(count, &labels));
        }
        usage.cost_usd.into_iter().for_each(|usd| self.cost.add(usd, &call));
    }

    /// Exports once more, if the collector is quick about it.
    pub async fn stop(&self) {
        let provider = self.provider.clone();
        let _ = timeout(LAST_EXPORT, spawn_blocking(move || provider.shutdown())).await;
    }
}

impl PushMetricExporter for OnTokio {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.1.block_on(self.0.export(metrics))
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        Temporality::Cumulative
    }
}
