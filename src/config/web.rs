//! `[web]`: where `web_search` asks, and which private addresses `web_fetch` may reach.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use url::{Host, Url};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Web {
    /// A SearXNG server.
    #[serde(deserialize_with = "super::some_url")]
    pub search_url: Option<Url>,
    pub allow_private: Vec<Private>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Private {
    /// Whatever this name resolves to.
    Name(String),
    Range(IpNet),
}

impl TryFrom<String> for Private {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        match (range, Host::parse(text.trim_end_matches('.'))) {
            (Ok(range), _) => Ok(Self::Range(range)),
            (_, Ok(Host::Domain(name))) if !name.contains('*') => Ok(Self::Name(name)),
            _ => Err(format!(
                r#"expected a name, an address or a range such as "10.0.0.0/8", not {text:?}"#
            )),
        }
    }
}
