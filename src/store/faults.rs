//! Finding out what is wrong with a store, and what its user can do.

use std::{io, path::Path};

use anyhow::{Error, Result, ensure};
use rusqlite::ErrorCode;

use super::{DATABASE, Store};
use crate::types::{SetupError, text::summarise};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(pub String);

impl Store {
    /// Reads every page. Opening a store reads only the first few.
    pub fn check(&self) -> Result<(), SetupError> {
        let check = || {
            let verdict: String =
                self.reader()?
                    .connection
                    .query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            ensure!(verdict == "ok", Damaged(format!("{DATABASE}: {}", summarise(&verdict, 200))));
            Ok(())
        };
        check().map_err(|error| unusable(&self.folder, &error))
    }
}

/// What to do about an error, if it is the store's.
pub fn advice(error: &Error) -> Option<&'static str> {
    use ErrorCode::*;
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    Some(match code.or(error.is::<Damaged>().then_some(DatabaseCorrupt))? {
        NotADatabase | DatabaseCorrupt => "The store is damaged: restore spanloom.db from a backup",
        DatabaseBusy => "Another program holds the store: end that",
        DiskFull | SystemIoFailure => "Check that the data folder has space",
        ReadOnly | CannotOpen | PermissionDenied => WRITABLE,
        _ => return None,
    })
}

const WRITABLE: &str = "Make sure that Spanloom can write to the data folder and its files";

pub fn unusable(folder: &Path, error: &Error) -> SetupError {
    let fix = advice(error).or(error.is::<io::Error>().then_some(WRITABLE));
    let fix = fix.map_or("Name".into(), |fix| format!("{fix}, or name"));
    SetupError(format!(
        "cannot use the data folder {}: {error}. {fix} another folder with --data or SPANLOOM_DATA.",
        folder.display()
    ))
}
