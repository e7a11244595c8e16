//! The ledger: its writes, whose lines a file has, its chain, and undo.

use axum::{
    Json,
    extract::{Path, State},
    response::Response,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{ApiError, App, Input, LONGEST_PAGE, Query, among, time};
use crate::{
    analysis::{self, Depth, Entry, Version},
    ledger::{self, Ledger, Undo, UndoPlan},
    store::{Verification, WriteFilter},
    types::{Conflict, NotFound, SetupError, hash_of},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Writes {
    trace: Option<String>,
    /// A helper's id. The helpers below it count too.
    helper: Option<String>,
    /// Part of a path, a title or an outside tool's name.
    target: Option<String>,
    /// RFC 3339, a date, or a span of time such as 7d.
    since: Option<String>,
    until: Option<String>,
    /// 50 by default, and at most 1,000.
    limit: Option<u32>,
    /// Start after this write.
    before: Option<i64>,
}

/// The writes, newest first.
#[utoipa::path(get, path = "/api/writes", params(Writes), responses((status = OK, body = Vec<Entry>)))]
pub async fn list_writes(
    State(app): State<App>,
    Query(query): Query<Writes>,
) -> Result<Response, ApiError> {
    app.query(move |reader| {
        let filter = WriteFilter {
            ids: query.before.map(|id| (0, id.saturating_sub(1))),
            target: query.target,
            since: time(query.since)?,
            until: time(query.until)?,
            newest: Some(query.limit.unwrap_or(50).min(LONGEST_PAGE)),
            ..among(reader, query.trace, query.helper)?
        };
        analysis::entries(reader, reader.writes(&filter)?, Depth::Listed)
    })
    .await
}

/// One write with its diff, its instructions and its readers.
#[utoipa::path(get, path = "/api/writes/{id}", responses((status = OK, body = Entry)))]
pub async fn get_write(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    app.query(move |reader| {
        Ok(analysis::entries(reader, vec![reader.write(number(&id)?)?], Depth::Story)?.pop())
    })
    .await
}

/// Who wrote each line of that write's file or note, in the ledger's newest version of it.
#[utoipa::path(get, path = "/api/writes/{id}/lines", responses((status = OK, body = Version)))]
pub async fn get_lines(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    app.query(move |reader| analysis::newest_version(reader, &reader.write(number(&id)?)?)).await
}

/// Checks the ledger's chain and contents.
#[utoipa::path(get, path = "/api/ledger", responses((status = OK, body = Verification)))]
pub async fn verify_ledger(State(app): State<App>) -> Result<Response, ApiError> {
    app.query(|reader| reader.verify(None, false)).await
}

/// At least one of `writes`, `helper` and `trace` is needed.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UndoBody {
    /// The first and the last.
    writes: Option<[i64; 2]>,
    helper: Option<String>,
    trace: Option<String>,
    /// The `plan` of a preview. Without it, nothing is changed.
    confirm: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Undone {
    #[serde(flatten)]
    report: Undo,
    /// It stands for exactly these changes.
    plan: String,
    /// Why some of the changes were not made.
    fault: Option<String>,
}

/// Previews an undo, or with `confirm` makes the changes that were previewed.
#[utoipa::path(post, path = "/api/undo", request_body = UndoBody, responses((status = OK, body = Undone)))]
pub async fn undo(
    State(app): State<App>,
    Input(body): Input<UndoBody>,
) -> Result<Json<Undone>, ApiError> {
    let store = app.runtime.store().clone();
    let undo = move || {
        let UndoBody { writes, helper, trace, confirm } = body;
        let is_named = writes.is_some() || helper.is_some() || trace.is_some();
        anyhow::ensure!(
            is_named,
            SetupError("say which writes: give writes, helper or trace.".into())
        );
        ledger::reconcile(&store)?;
        let reader = store.reader()?;
        let writes = reader.writes(&WriteFilter {
            ids: writes.map(Into::into),
            ..among(&reader, trace, helper)?
        })?;
        anyhow::ensure!(!writes.is_empty(), NotFound("there is no write to undo.".into()));

        let mut ledger = Ledger::open(&store)?;
        let mut pen = ledger.pen(|| true)?;
        let mut undo = UndoPlan::new(&pen, &writes)?;
        let plan = hash_of(&serde_json::to_vec(&undo.report)?);
        let fault = match confirm {
            Some(shown) if shown == plan => undo.carry_out(&mut pen)?,
            Some(_) => {
                return Err(Conflict(
                    "things have changed since the preview, so nothing was undone.".into(),
                )
                .into());
            }
            None => None,
        };
        Ok(Undone { report: undo.report, plan, fault })
    };
    Ok(Json(tokio::task::spawn_blocking(undo).await.map_err(anyhow::Error::from)??))
}

fn number(id: &str) -> Result<i64, NotFound> {
    id.parse().map_err(|_| NotFound(format!("there is no write {id:?}.")))
}
