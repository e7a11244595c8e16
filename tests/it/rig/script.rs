//! A model whose prompt is its script: a JSON list of `[tool, arguments]`, all called in one reply.

use super::*;

/// It answers with the newest result.
pub fn obedient() -> Rig {
    Rig::new(|asked| match serde_json::from_str::<Vec<(String, Value)>>(&asked.newest()) {
        Ok(pairs) if !pairs.is_empty() => {
            calls(pairs.iter().map(|(name, arguments)| (name.as_str(), arguments.clone())))
        }
        _ => say("done"),
    })
}

impl Rig {
    /// The results of the calls, with every change allowed.
    #[track_caller]
    pub fn results(&self, pairs: Value, options: &[&str]) -> Vec<String> {
        self.results_with(pairs, &[&["--allow", "edits,knowledge_write,shell"], options].concat())
    }

    #[track_caller]
    pub fn results_with(&self, pairs: Value, options: &[&str]) -> Vec<String> {
        let output = self.spanloom(&[&["run", &pairs.to_string()], options].concat());
        assert_eq!(output.code, 0, "{}", output.stderr);
        let results = self.model.last().results();
        results[results.len() - list(&pairs).len()..].into()
    }

    #[track_caller]
    pub fn result(&self, pair: Value) -> String {
        self.results(json!([pair]), &[]).remove(0)
    }

    /// Each write as "action target".
    pub fn ledger(&self, filter: &[&str]) -> Vec<String> {
        let writes = list(&self.json(&[&["audit"], filter].concat()));
        writes.iter().map(|it| format!("{} {}", text(&it["action"]), text(&it["target"]))).collect()
    }

    /// Everything in the workspace, with its mode and its bytes or where it points.
    pub fn snapshot(&self) -> std::collections::BTreeMap<String, (u32, String)> {
        use std::os::unix::fs::MetadataExt;
        let root = self.path("work space");
        let entries =
            ignore::WalkBuilder::new(&root).standard_filters(false).build().map(Result::unwrap);
        let describe = |entry: ignore::DirEntry| {
            let (path, mode) = (entry.path(), entry.path().symlink_metadata().unwrap().mode());
            let content = fs::read_link(path).map(|to| to.display().to_string());
            let content =
                content.or_else(|_| fs::read(path).map(|it| it.escape_ascii().to_string()));
            (
                path.strip_prefix(&root).unwrap().display().to_string(),
                (mode, content.unwrap_or_default()),
            )
        };
        entries.map(describe).collect()
    }
}

pub fn write(path: &str, content: &str) -> Value {
    json!(["write_file", {"path": path, "content": content}])
}

pub fn edit(path: &str, old: &str, new: &str) -> Value {
    json!(["edit_file", {"path": path, "old": old, "new": new}])
}

pub fn delete(path: &str) -> Value {
    json!(["delete_file", {"path": path}])
}

pub fn note(title: &str, content: &str) -> Value {
    json!(["knowledge_write", {"title": title, "content": content}])
}

pub fn shell(command: &str) -> Value {
    json!(["shell", {"command": command}])
}

/// A helper that makes these calls.
pub fn helper(pairs: Value) -> Value {
    let tools = ["read_file", "edits", "shell", "knowledge_read", "knowledge_write"];
    json!(["delegate_task", {"task": pairs.to_string(), "tools": tools, "background": false}])
}
