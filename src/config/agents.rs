//! Agent profiles: `[agents.NAME]`.

use std::{
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use serde::Deserialize;

use super::some_duration;

/// `main` is the main agent's profile, and `helper` that of helpers whose dispatch names none.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// Tells a dispatcher when to choose it.
    pub description: Option<String>,
    pub instructions: Option<String>,
    /// An entry of `[models]`.
    pub model: Option<String>,
    /// What it may use.
    pub tools: Option<Vec<String>>,
    /// What it may give its helpers. By default, no more than it may use.
    pub grants: Option<Vec<String>>,
    pub max_iterations: Option<NonZeroU32>,
    pub max_tokens: Option<NonZeroU64>,
    #[serde(deserialize_with = "some_duration")]
    pub timeout: Option<Duration>,
}
