//! A JSON Schema that a helper's answer must fit.

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::Value;

use crate::types::text::summarise;

/// In characters.
const LONGEST_FAULT: usize = 800;

pub struct ResultSchema {
    pub json: Value,
    schemas: Schemas,
    index: SchemaIndex,
}

impl ResultSchema {
    pub fn new(json: &Value) -> Result<Self, String> {
        const NAME: &str = "urn:result_schema";
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        // The usual loader would follow a reference into any file.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let fault = |error| {
            format!(
                "result_schema is not a valid JSON Schema: {}",
                summarise(&format!("{error:#}"), LONGEST_FAULT)
            )
        };
        compiler.add_resource(NAME, json.clone()).map_err(fault)?;
        let index = compiler.compile(NAME, &mut schemas).map_err(fault)?;
        Ok(Self { json: json.clone(), index, schemas })
    }

    /// What is wrong with an answer.
    pub fn check(&self, answer: &str) -> Result<(), String> {
        let value: Value =
            unfenced(answer).parse().map_err(|error| format!("it is not JSON: {error}"))?;
        self.schemas.validate(&value, self.index).map_err(|error| {
            let faults: Vec<_> = error.causes.iter().map(ToString::to_string).collect();
            summarise(&faults.join("; "), LONGEST_FAULT)
        })
    }
}

/// The answer without the code fence that models like to put around JSON.
pub fn unfenced(answer: &str) -> &str {
    let fenced = answer.trim().strip_circumfix("```", "```");
    fenced.map_or(answer, |code| code.trim_start_matches("json").trim_start_matches("JSON"))
}
