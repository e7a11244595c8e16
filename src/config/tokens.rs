//! The server's tokens.

use super::Environment;

/// Who may use a route besides the operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scope {
    /// Opens everything
    Operator,
    /// Opens /v1/models and /v1/chat/completions
    Chat,
    /// Opens /v1/traces
    Ingest,
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Operator, Self::Chat, Self::Ingest];

    /// Its token: the one in its variable, or else one that is derived from the operator's.
    pub fn token(self, operator: &str, environment: &Environment) -> String {
        let (variable, purpose) = match self {
            Self::Operator => return operator.into(),
            Self::Chat => ("SPANLOOM_CHAT_TOKEN", "spanloom chat token"),
            Self::Ingest => ("SPANLOOM_INGEST_TOKEN", "spanloom ingest token"),
        };
        let derived = blake3::Hash::from(blake3::derive_key(purpose, operator.as_bytes())).to_hex();
        environment.get(variable).unwrap_or(&derived[..32]).into()
    }
}
