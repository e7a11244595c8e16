//! How the shared types are written in columns.

use rusqlite::{
    ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};

use crate::types::{
    Action, ConversationId, Decider, Kind, Mark, MessageId, Origin, OtelKind, Role, RunStatus,
    SpanId, SpanStatus, TraceId, WriteKind, WriteState,
};

macro_rules! as_text {
    ($write:expr; $($type:ty),+) => {$(
        impl ToSql for $type {
            fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
                let write: fn(Self, Assign) -> _ = $write;
                write(*self, column)
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_str()?.parse::<Self>().map_err(|error| FromSqlError::Other(error.into()))
            }
        }
    )+};
}

as_text!(|id, column| id.with_str(|it| column.assign_transient_text(it)); TraceId, SpanId, ConversationId);
as_text!(|name, column| column.assign_transient_text(name.as_str());
    Kind, OtelKind, SpanStatus, RunStatus, Role, Origin, Action, WriteKind, WriteState, Decider, Mark);

impl ToSql for MessageId {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        column.assign_int(self.0)
    }
}

impl FromSql for MessageId {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}

/// A value as JSON, or NULL when it is `empty`.
pub fn to_json(value: &impl serde::Serialize, empty: bool) -> serde_json::Result<Option<String>> {
    (!empty).then(|| serde_json::to_string(value)).transpose()
}

/// The reverse of [`to_json`].
pub fn from_json<T: serde::de::DeserializeOwned + Default>(
    json: Option<&str>,
) -> serde_json::Result<T> {
    json.map_or_else(|| Ok(T::default()), serde_json::from_str)
}
