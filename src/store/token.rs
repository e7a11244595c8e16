//! The server's token, in the data folder.

use std::{fs, io::Write};

use anyhow::{Context, Result, ensure};

use super::{Store, private_file};
use crate::types::{
    SetupError,
    text_file::{self, NOT_TEXT},
};

impl Store {
    /// The server's token, if one was generated.
    pub fn token(&self) -> Option<String> {
        self.token_file().filter(|token| !token.is_empty())
    }

    /// The server's token, generated on first use.
    pub fn ensure_token(&self) -> Result<String> {
        let (_setup, path) = (self.lock("setup")?, self.folder.join("token"));
        if let Some(token) = self.token() {
            return Ok(token);
        }
        let mut file = private_file(&path)?;
        ensure!(self.token_file().is_some(), SetupError(format!("{} {NOT_TEXT}.", path.display())));
        let mut random = [0; 16];
        getrandom::fill(&mut random).context("the system gave no random bytes")?;
        let token = format!("{:032x}", u128::from_ne_bytes(random));
        file.set_len(0)?;
        file.write_all(token.as_bytes())?;
        Ok(token)
    }

    fn token_file(&self) -> Option<String> {
        Some(text_file::read(&fs::read(self.folder.join("token")).ok()?)?.trim().into())
    }
}
