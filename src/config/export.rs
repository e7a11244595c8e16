//! Where spans go, by the standard `OTEL_*` variables.
//!
//! Headers and compression are absent here: `opentelemetry-otlp` reads those itself.

use std::{fs, num::NonZeroU64, time::Duration};

use http::HeaderName;
use url::Url;

use super::{Environment, model::http_url};
use crate::types::SetupError;

#[derive(Clone)]
pub struct ExportConfig {
    pub endpoint: Url,
    pub protocol: Protocol,
    pub timeout: Duration,
    /// Whether prompts, answers, arguments and results go with the spans.
    pub content: bool,
    /// The authorities to trust in place of the system's, as PEM.
    pub certificate: Option<Vec<u8>>,
    /// Our certificate and private key for mutual TLS, as PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    HttpProtobuf,
    Grpc,
}

impl ExportConfig {
    /// `None` when export is off, as it is until an endpoint is set.
    pub fn from_environment(environment: &Environment) -> Result<Option<Self>, SetupError> {
        let setting = |suffix: &str| {
            [format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"), format!("OTEL_EXPORTER_OTLP_{suffix}")]
                .into_iter()
                .find_map(|name| Some((environment.get(&name)?, name)))
        };
        let Some((address, variable)) = setting("ENDPOINT") else { return Ok(None) };
        let exporters = environment.get("OTEL_TRACES_EXPORTER").unwrap_or("otlp");
        if environment.switch("OTEL_SDK_DISABLED")? == Some(true) || !exporters.contains("otlp") {
            return Ok(None);
        }

        let protocol = match setting("PROTOCOL") {
            None | Some(("http/protobuf", _)) => Protocol::HttpProtobuf,
            Some(("grpc", _)) => Protocol::Grpc,
            Some((other, name)) => {
                return Err(SetupError(format!(
                    "{name} is {other:?}. Set it to http/protobuf or grpc."
                )));
            }
        };
        let insecure =
            setting("INSECURE").map(|(_, name)| environment.switch(&name)).transpose()?;
        let scheme =
            match (protocol == Protocol::Grpc && !address.contains("://"), insecure.flatten()) {
                (false, _) => "",
                (true, Some(true)) => "http://",
                (true, _) => "https://",
            };
        let mut endpoint = http_url(&format!("{scheme}{address}"))
            .map_err(|cause| SetupError(format!("{variable}: {cause}")))?;
        if protocol == Protocol::HttpProtobuf && !variable.contains("TRACES") {
            endpoint.set_path(&format!("{}/v1/traces", endpoint.path().trim_end_matches('/')));
        }

        let mut timeout_ms = const { NonZeroU64::new(10_000).unwrap() };
        if let Some((_, name)) = setting("TIMEOUT") {
            environment.set_number(&name, &mut timeout_ms)?;
        }
        if let Some((list, name)) = setting("HEADERS") {
            // The exporter would drop such a header without a word. The value is not repeated: it may be a key.
            let is_pair = |pair: &str| {
                pair.split_once('=')
                    .is_some_and(|(name, _)| name.trim().parse::<HeaderName>().is_ok())
            };
            if !list.split_terminator(',').all(is_pair) {
                return Err(SetupError(format!(
                    "{name} is malformed. Write it as name=value,name=value."
                )));
            }
        }
        let pem = |suffix: &str| {
            let read = |(path, name): (&str, String)| match fs::read(path) {
                Ok(pem) if String::from_utf8_lossy(&pem).contains("-----BEGIN ") => Ok(pem),
                Ok(_) => Err(SetupError(format!("{name}: {path} is not a PEM file."))),
                Err(error) => Err(SetupError(format!("{name}: cannot read {path}: {error}"))),
            };
            setting(suffix).map(read).transpose()
        };
        let identity = match (pem("CLIENT_CERTIFICATE")?, pem("CLIENT_KEY")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => {
                return Err(SetupError(
                    "mutual TLS needs both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and \
                     OTEL_EXPORTER_OTLP_CLIENT_KEY. Set the other one too."
                        .into(),
                ));
            }
        };
        let content = environment.switch("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")?;
        Ok(Some(Self {
            endpoint,
            protocol,
            timeout: Duration::from_millis(timeout_ms.get()),
            content: content.unwrap_or(false),
            certificate: pem("CERTIFICATE")?,
            identity,
        }))
    }
}

impl Protocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::HttpProtobuf => "http/protobuf",
            Self::Grpc => "grpc",
        }
    }
}
