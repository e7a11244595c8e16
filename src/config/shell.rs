//! `[shell]`: how commands are confined, and what they may see besides the workspace.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Deserializer, de::Error};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shell {
    /// `None` takes the first that works.
    pub sandbox: Option<Sandbox>,
    #[serde(deserialize_with = "absolute_paths")]
    pub read_only: Vec<PathBuf>,
    pub env: BTreeMap<String, String>,
    #[serde(deserialize_with = "super::duration")]
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sandbox {
    /// bubblewrap, over an overlay of the workspace.
    Overlay,
    /// Landlock and seccomp, around a copy of the workspace.
    Landlock,
    /// A copy of the workspace, and no confinement.
    None,
}

impl Sandbox {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Overlay => "overlay",
            Self::Landlock => "landlock",
            Self::None => "none",
        }
    }
}

impl Default for Shell {
    fn default() -> Self {
        let timeout = Duration::from_secs(5 * 60);
        Self { sandbox: None, read_only: Vec::new(), env: BTreeMap::new(), timeout }
    }
}

fn absolute_paths<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<PathBuf>, D::Error> {
    let absolute = |path: PathBuf| match path.strip_prefix("~").ok().zip(dirs::home_dir()) {
        Some((rest, home)) => Ok(home.join(rest)),
        None if path.is_absolute() => Ok(path),
        None => {
            Err(D::Error::custom(format!("expected a path that starts with / or ~/, not {path:?}")))
        }
    };
    Vec::<PathBuf>::deserialize(input)?.into_iter().map(absolute).collect()
}
