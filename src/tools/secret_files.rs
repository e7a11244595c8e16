//! Which files hold credentials, by name and by content.

use std::{path::Path, sync::LazyLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex::Regex;

use crate::types::SetupError;

/// In `.gitignore` syntax, whatever the case. docs/tools.md describes this list.
const BUILT_IN: &str = "
    .env .env.* .env-* .env_* *.env .envrc .dev.vars !.env.example !.env.sample !.env.template
    *.pem *.key *.p8 *.p12 *.pfx *.jks *.keystore *.ppk *.kdbx id_rsa* id_dsa* id_ecdsa* id_ed25519*
    .ssh .gnupg .aws .azure .kube **/.docker/config.json **/.config/gcloud **/.git/**/config **/gh/hosts.yml
    .netrc _netrc .npmrc .pypirc .pgpass .my.cnf .git-credentials .htpasswd .vault-token .*_history
    credentials.json .credentials.json credentials.toml client_secret*.json kubeconfig
    secrets.json secrets.toml secrets.yaml secrets.yml .secrets *.tfstate *.tfstate.* *.tfvars";

const BACKUP_ENDINGS: [&str; 6] = ["~", ".bak", ".backup", ".old", ".orig", ".save"];

pub struct SecretFiles(Gitignore);

impl SecretFiles {
    pub fn new(extra: &[String]) -> Result<Self, SetupError> {
        let build = || {
            let mut builder = GitignoreBuilder::new("");
            builder.case_insensitive(true)?;
            for pattern in BUILT_IN.split_whitespace().chain(extra.iter().map(String::as_str)) {
                builder.add_line(None, pattern)?;
            }
            builder.build()
        };
        build().map(Self).map_err(|error| SetupError(format!("config key files.secrets: {error}")))
    }

    /// Whether `path`, relative to the workspace, is on the list or is a backup of a file that is.
    pub fn include(&self, path: &Path) -> bool {
        let is_listed = |path: &Path| self.0.matched_path_or_any_parents(path, false).is_ignore();
        let original = BACKUP_ENDINGS.iter().find_map(|ending| path.to_str()?.strip_suffix(ending));
        is_listed(path) || original.is_some_and(|original| is_listed(original.as_ref()))
    }
}

/// A key's header with its body after it. Code that only mentions the header stays readable.
pub fn holds_private_key(text: &str) -> bool {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"PRIVATE KEY( BLOCK)?-----(?s:.){0,160}?[A-Za-z0-9+/]{60}")
            .expect("a valid pattern")
    });
    text.contains("PRIVATE KEY") && KEY.is_match(text)
}
