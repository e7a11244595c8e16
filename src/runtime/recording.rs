//! A process's writer and exporter, started and stopped together.

use anyhow::Result;

use crate::{
    config::{ExportConfig, Secrets, Viewer},
    otlp::{Collector, ExportNotice, ExportReport, Exporter},
    store::{Owner, Recorder, Store},
    telemetry,
};

pub struct Recording {
    pub(super) recorder: Recorder,
    exporter: Option<Exporter>,
}

impl Recording {
    /// Must be called inside tokio.
    pub fn start(
        store: &Store,
        export: Option<ExportConfig>,
        secrets: Secrets,
        viewer: Viewer,
        on_notice: ExportNotice,
    ) -> Result<Self> {
        let owner = Owner {
            resource: telemetry::resource(),
            exports: export.is_some(),
            exports_content: export.as_ref().is_some_and(|export| export.content),
        };
        let collector = export.map(|export| Collector::new(export, viewer)).transpose()?;
        let recorder = Recorder::start(store, &owner)?;
        // Notices quote the collector, which may quote a key.
        let on_notice = Box::new(move |notice: &str| {
            let mut notice = notice.into();
            secrets.redact(&mut notice);
            on_notice(&notice);
        });
        let exporter = collector
            .map(|collector| Exporter::start(collector, recorder.clone(), on_notice))
            .transpose()?;
        Ok(Self { recorder, exporter })
    }

    /// Gives the collector a few seconds for what is queued, then closes the record.
    pub async fn stop(self) -> Result<ExportReport> {
        let report = match self.exporter {
            Some(exporter) => exporter.drain().await,
            None => Ok(ExportReport::default()),
        };
        self.recorder.close().await?;
        report
    }
}
