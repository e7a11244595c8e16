//! A tool that a program gives the library: a struct for its arguments, and an async function.

use std::{fmt::Display, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{TOOL_TIMEOUT, ToolError, parse_arguments};
use crate::types::ToolSpec;

/// A call whose arguments fit. It ends in the result's text, or the error's.
pub type Prepared = Box<dyn FnOnce() -> BoxFuture<'static, Result<String, String>> + Send + Sync>;

/// One of the program's own functions, as a tool.
///
/// The doc comments of its arguments' fields are what the model is told of them. A `String` that
/// it returns goes to the model as it is, and any other value as JSON. So does the text of an error.
#[derive(Clone)]
pub struct CustomTool {
    pub(crate) spec: ToolSpec,
    pub(crate) is_read_only: bool,
    pub(crate) timeout: Duration,
    prepare: Arc<dyn Fn(Value) -> Result<Prepared, ToolError> + Send + Sync>,
}

impl CustomTool {
    /// Unless it is marked [`read_only`](Self::read_only), it counts as changing things: each call
    /// needs approval and goes in the ledger, and a fork only proposes it.
    pub fn new<A, R, E, F>(
        name: &str,
        description: &str,
        function: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + Sync + 'static,
        R: Serialize,
        E: Display,
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        let function = Arc::new(function);
        let prepare = move |arguments: Value| {
            let (function, arguments) = (function.clone(), parse_arguments::<A>(arguments)?);
            let call = async move || {
                let result = function(arguments).await.map_err(|error| format!("{error:#}"))?;
                match serde_json::to_value(result).map_err(|error| error.to_string())? {
                    Value::String(text) => Ok(text),
                    Value::Null => Ok("Done.".into()),
                    other => Ok(other.to_string()),
                }
            };
            Ok(Box::new(move || call().boxed()) as Prepared)
        };
        let mut parameters = schema_of::<A>();
        // Some providers refuse an object that does not list its fields, even if it has none.
        parameters.as_object_mut().map(|schema| schema.entry("properties").or_insert(json!({})));
        Self {
            spec: ToolSpec {
                name: name.into(),
                description: description.into(),
                parameters: parameters.into(),
            },
            is_read_only: false,
            timeout: TOOL_TIMEOUT,
            prepare: Arc::new(prepare),
        }
    }

    /// It changes nothing, so it runs without approval, and helpers have it by default.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// How long one call may take. The default is a minute.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn prepare(&self, arguments: Value) -> Result<Prepared, ToolError> {
        (self.prepare)(arguments)
    }
}

/// The JSON Schema of a type, without references, which small models cannot follow.
pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.into()
}
