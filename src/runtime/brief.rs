//! What an agent is set up with: instructions, model, rights and limits. Rights only narrow.

use std::{sync::Arc, time::Duration};

use opentelemetry::KeyValue;
use serde_json::{Value, json};

use super::{
    Shared,
    catalog::{self, Entry, Job},
    handoff::HANDOFF,
    leash::Limit,
    models::Served,
    prompts,
    schema::ResultSchema,
};
use crate::{
    config::{Config, Profile},
    telemetry::{Place, SpanBuilder, names, values},
    tools::ToolError,
    types::{Body, DELEGATE, Kind, MAIN, Role, SetupError, ToolSpec, What},
};

const HELPER: &str = "helper";

pub const BUILT_IN: [&str; 2] = [MAIN, HELPER];

pub struct Brief {
    pub name: String,
    /// 0 for the main agent.
    pub depth: u32,
    pub model: Arc<Served>,
    pub max_iterations: Limit<u32>,
    pub max_tokens: Option<Limit<u64>>,
    pub timeout: Limit<Duration>,
    pub result_schema: Option<ResultSchema>,
    /// For an agent that has the conversation: `--model`, and whether the request has a workspace.
    setting: (Option<String>, bool),
    /// What it may use.
    tools: Vec<Arc<Entry>>,
    /// Those, and the tools that serve them.
    offered: Vec<Arc<Entry>>,
    /// What it may give its helpers.
    grants: Vec<Arc<Entry>>,
}

impl Brief {
    /// `model` is as `--model`.
    pub fn for_main(
        shared: &Shared,
        model: Option<&str>,
        has_workspace: bool,
    ) -> Result<Self, SetupError> {
        Self::for_turn(shared, MAIN, (model.map(String::from), has_workspace))
    }

    /// The brief of the profile that takes the conversation over. If that is gone, `main` has it.
    pub fn as_agent(&self, shared: &Shared, name: &str) -> Result<Self, SetupError> {
        let name = if shared.config.agents.contains_key(name) { name } else { MAIN };
        Self::for_turn(shared, name, self.setting.clone())
    }

    /// From `main`'s brief, that of a request in a conversation that is with `holder`.
    pub fn for_request(
        self,
        shared: &Shared,
        is_chore: bool,
        holder: Option<&str>,
    ) -> Result<Self, SetupError> {
        match holder {
            _ if is_chore => Ok(self.without_tools()),
            Some(name) => self.as_agent(shared, name),
            None => Ok(self),
        }
    }

    /// Whoever has the conversation uses only what `main` may use or grant, and grants only what
    /// `main` may grant.
    fn for_turn(
        shared: &Shared,
        name: &str,
        setting: (Option<String>, bool),
    ) -> Result<Self, SetupError> {
        let (config, plain) = (&shared.config, Profile::default());
        let [main, own] = [MAIN, name].map(|name| config.agents.get(name).unwrap_or(&plain));
        let mut all = shared.catalog.tools();
        all.retain(|tool| tool.job.is_a_right() && tool.can_run(config, setting.1));
        let both = main
            .tools
            .as_ref()
            .map(|tools| tools.iter().chain(main.grants.iter().flatten()).cloned().collect());
        let all = named(&all, both.as_ref());

        let usual = setting.0.as_deref().or(main.model.as_deref());
        let model =
            shared.models.get(config, own.model.as_deref().filter(|_| name != MAIN).or(usual))?;
        let tools = named(&all, own.tools.as_ref().or(main.tools.as_ref()));
        let wanted = own.grants.as_ref().map_or(tools.clone(), |names| named(&all, Some(names)));
        let grants = named(&wanted, main.grants.as_ref());
        // A profile's own limits are for its runs as a helper.
        let profile = Profile { max_iterations: None, max_tokens: None, ..own.clone() };
        let mut brief =
            Self { setting, ..Self::new(shared, name, &profile, 0, model, &tools, &grants) };
        brief
            .offered
            .extend((!own.handoffs.is_empty()).then(|| shared.catalog.get(HANDOFF).clone()));
        Ok(brief)
    }

    /// For a chat client's own housekeeping, which is one plain model call.
    fn without_tools(self) -> Self {
        let (tools, offered, grants) = Default::default();
        Self { name: "chore".into(), tools, offered, grants, ..self }
    }

    /// The brief of a helper that this agent dispatches, with the profile and tools it asks for.
    pub fn for_helper(
        &self,
        shared: &Shared,
        agent: Option<&str>,
        asked: Option<&Vec<String>>,
        schema: Option<&Value>,
    ) -> Result<Self, ToolError> {
        let (config, plain, name) = (&shared.config, Profile::default(), agent.unwrap_or(HELPER));
        let profile =
            config.agents.get(name).filter(|_| name != MAIN).or((name == HELPER).then_some(&plain));
        let profile = profile.ok_or_else(|| {
            let known: Vec<_> =
                helper_profiles(config).map(|(name, _)| name.as_str()).chain([HELPER]).collect();
            ToolError::Arguments(format!(
                "there is no agent {name}. There is: {}",
                known.join(", ")
            ))
        })?;

        let ceiling = usable(shared, &named(&self.grants, profile.tools.as_ref()), self.depth + 1);
        let lacking = |name: &&String| !ceiling.iter().any(|tool| tool.goes_by(name));
        if let Some(name) = asked.into_iter().flatten().find(lacking) {
            return Err(ToolError::Denied(format!(
                "a helper cannot have the tool {name}. It can have: {}",
                list(&ceiling)
            )));
        }
        let mut tools = named(&ceiling, asked);
        tools.retain(|tool| {
            asked.or(profile.tools.as_ref()).is_some() || !tool.job.changes_things()
        });
        let grants =
            profile.grants.as_ref().map_or(tools.clone(), |names| named(&self.grants, Some(names)));
        let model = match &profile.model {
            Some(entry) => shared
                .models
                .get(config, Some(entry))
                .map_err(|error| ToolError::Failed(error.0))?,
            None => self.model.clone(),
        };
        let schema = schema.or(profile.result_schema.as_ref()).map(ResultSchema::new);
        let result_schema = schema.transpose().map_err(ToolError::Arguments)?;
        Ok(Self {
            result_schema,
            ..Self::new(shared, name, profile, self.depth + 1, model, &tools, &grants)
        })
    }

    fn new(
        shared: &Shared,
        name: &str,
        profile: &Profile,
        depth: u32,
        model: Arc<Served>,
        tools: &[Arc<Entry>],
        grants: &[Arc<Entry>],
    ) -> Self {
        fn limit<T>(agent: &str, key: &str, most: T) -> Limit<T> {
            Limit { most, setting: format!("agents.{agent}.{key}") }
        }
        /// A profile can lower the operator's limit, and not raise it.
        fn lower<T: Ord>(own: Option<Limit<T>>, most: T, setting: &str) -> Limit<T> {
            own.filter(|own| own.most <= most).unwrap_or(Limit { most, setting: setting.into() })
        }
        let (helpers, budget) = (&shared.config.helpers, &shared.config.budget);
        let (most, setting) = match depth {
            0 => (budget.max_main_iterations.get(), "budget.max_main_iterations"),
            _ => (helpers.max_iterations.get(), "helpers.max_iterations"),
        };
        let tools = usable(shared, tools, depth);
        let may_dispatch = tools.iter().any(|tool| tool.name() == DELEGATE);
        let serves = |tool: &&Arc<Entry>| match tool.job {
            Job::ReadResult => {
                tools.iter().any(|own| !matches!(own.job, Job::Edit(_) | Job::WriteNote))
            }
            Job::Handoff => false,
            _ => may_dispatch && !tool.job.is_a_right(),
        };
        let offered =
            tools.iter().chain(shared.catalog.own().iter().filter(serves)).cloned().collect();
        Self {
            name: name.into(),
            result_schema: None,
            setting: (None, false),
            offered,
            depth,
            model,
            max_iterations: lower(
                profile.max_iterations.map(|most| limit(name, "max_iterations", most.get())),
                most,
                setting,
            ),
            max_tokens: profile.max_tokens.map(|most| limit(name, "max_tokens", most.get())),
            timeout: lower(
                profile.timeout.map(|most| limit(name, "timeout", most)),
                helpers.timeout,
                "helpers.timeout",
            ),
            tools,
            grants: if may_dispatch { usable(shared, grants, depth + 1) } else { Vec::new() },
        }
    }

    /// The tool of this name, if it may use it.
    pub fn tool(&self, name: &str) -> Option<&Arc<Entry>> {
        self.offered.iter().find(|tool| tool.name() == name)
    }

    pub fn may_grant(&self, name: &str) -> bool {
        self.grants.iter().any(|tool| tool.name() == name)
    }

    /// The names of its tools, for a model to read.
    pub fn tool_list(&self) -> String {
        list(&self.offered)
    }

    /// The message that its history starts with.
    pub fn system_message(&self, config: &Config) -> Body {
        let own = config.agents.get(&self.name).and_then(|profile| profile.instructions.as_deref());
        let has_files = self.tools.iter().any(|tool| tool.job.needs_workspace());
        let has_helpers = self.tools.iter().any(|tool| tool.name() == DELEGATE);
        let may_write = self.tools.iter().any(|tool| tool.job.changes_things());
        let usual = match self.depth {
            0 => prompts::main(has_files, has_helpers),
            _ => prompts::helper(has_files, may_write).into(),
        };
        let spec = |tool: &Arc<Entry>| match tool.job {
            Job::Delegate => self.dispatch_spec(config, tool.spec.clone()),
            Job::Handoff => {
                let (mut spec, targets) = (tool.spec.clone(), self.handoffs(config));
                let described: Vec<_> = targets.iter().map(|name| describe(config, name)).collect();
                Arc::make_mut(&mut spec.parameters)["properties"]["agent"] =
                    json!({"type": "string", "enum": targets, "description": described.join("; ")});
                spec
            }
            _ => tool.spec.clone(),
        };
        let form = self.result_schema.as_ref().map(|schema| prompts::result_form(&schema.json));
        let text = format!("{}{}", own.unwrap_or(&usual), form.unwrap_or_default());
        Body { tools: self.offered.iter().map(spec).collect(), ..Body::new(Role::System, text) }
    }

    /// What a conversation is told of a helper that has this brief.
    pub fn dispatched(&self) -> What {
        let max_tokens = self.max_tokens.as_ref().map(|limit| limit.most);
        What::Dispatched {
            agent: self.name.clone(),
            max_iterations: self.max_iterations.most,
            max_tokens,
        }
    }

    /// An `invoke_agent` span for it, ready to start.
    pub fn span<'a>(&self, shared: &'a Shared, parent: &'a Place) -> SpanBuilder<'a> {
        let name = format!("invoke_agent {}", self.name);
        shared.telemetry.span(Kind::Agent, name, Some(parent)).with_all(self.attributes())
    }

    pub fn attributes(&self) -> Vec<KeyValue> {
        let model = &self.model.client;
        let names_of =
            |tools: &[Arc<Entry>]| values::strings(tools.iter().map(|tool| tool.name().to_owned()));
        let always = [
            KeyValue::new(names::OPERATION, "invoke_agent"),
            KeyValue::new(names::AGENT_NAME, self.name.clone()),
            KeyValue::new(names::PROVIDER, model.provider()),
            KeyValue::new(names::REQUEST_MODEL, model.config().name.clone()),
            KeyValue::new(names::MAX_ITERATIONS, i64::from(self.max_iterations.most)),
            KeyValue::new(names::TOOLS, names_of(&self.tools)),
        ];
        let is_helper = self.depth > 0;
        let sometimes = [
            (!self.grants.is_empty()).then(|| KeyValue::new(names::GRANTS, names_of(&self.grants))),
            self.max_tokens
                .as_ref()
                .map(|limit| KeyValue::new(names::MAX_TOKENS, limit.most as i64)),
            self.result_schema
                .as_ref()
                .map(|it| KeyValue::new(names::RESULT_SCHEMA, it.json.to_string())),
            is_helper.then(|| KeyValue::new(names::HELPER_DEPTH, i64::from(self.depth))),
            is_helper
                .then(|| KeyValue::new(names::HELPER_TIMEOUT, self.timeout.most.as_secs_f64())),
        ];
        always.into_iter().chain(sometimes.into_iter().flatten()).collect()
    }

    /// Offers `agent` and `tools` only where they add something, and then with their choices:
    /// small models fill an open argument with made-up names.
    fn dispatch_spec(&self, config: &Config, mut spec: ToolSpec) -> ToolSpec {
        let properties = Arc::make_mut(&mut spec.parameters)["properties"]
            .as_object_mut()
            .expect("it has arguments");
        // It is for programs.
        properties.shift_remove("result_schema");
        let agents: Vec<_> =
            helper_profiles(config).map(|(name, _)| describe(config, name)).collect();
        if agents.is_empty() {
            properties.shift_remove("agent");
        } else {
            properties["agent"]["enum"] =
                helper_profiles(config).map(|(name, _)| name.as_str()).collect();
            properties["agent"]["description"] = json!(format!("Optional. {}", agents.join("; ")));
        }
        if self.grants.iter().any(|tool| tool.job.changes_things()) {
            properties["tools"]["items"]["enum"] =
                self.grants.iter().map(|tool| tool.name()).collect();
            properties["tools"]["description"] = json!(prompts::HELPER_TOOLS);
        } else {
            properties.shift_remove("tools");
        }
        spec
    }
}

/// Refuses profiles that name what does not exist.
pub fn check_profiles(config: &Config) -> Result<(), SetupError> {
    for (name, profile) in &config.agents {
        let fault = |cause: &str| config.fault(format!("[agents.{name}]: {cause}"));
        let tools = profile.tools.iter().chain(&profile.grants).flatten();
        catalog::check_names(config, tools).map_err(|cause| fault(&cause))?;
        if let Some(model) =
            profile.model.as_ref().filter(|model| !config.models.contains_key(*model))
        {
            return Err(fault(&format!("there is no [models.{model}].")));
        }
        let is_target = |it: &String| {
            it != name && it != HELPER && (it == MAIN || config.agents.contains_key(it))
        };
        if let Some(target) = profile.handoffs.iter().find(|it| !is_target(it)) {
            return Err(fault(&format!(
                "it cannot hand off to {target:?}. Name another profile, or main."
            )));
        }
        if let Some(schema) = &profile.result_schema {
            ResultSchema::new(schema).map_err(|cause| fault(&cause))?;
        }
        let has_limits = profile.max_iterations.is_some()
            || profile.max_tokens.is_some()
            || profile.timeout.is_some();
        if let Some(meant) =
            BUILT_IN.into_iter().find(|it| name != it && name.eq_ignore_ascii_case(it))
        {
            return Err(fault(&format!("write it as [agents.{meant}], or choose another name.")));
        }
        if name == MAIN && has_limits {
            return Err(fault("the main agent's limits go in [budget]."));
        }
    }
    Ok(())
}

fn describe(config: &Config, name: &str) -> String {
    let purpose = config.agents.get(name).and_then(|profile| profile.description.as_ref());
    purpose.map_or(name.into(), |purpose| format!("{name}: {purpose}"))
}

fn helper_profiles(config: &Config) -> impl Iterator<Item = (&String, &Profile)> {
    config.agents.iter().filter(|(name, _)| !BUILT_IN.contains(&name.as_str()))
}

/// Those of `tools` that go by one of `names`, or all of them.
fn named(tools: &[Arc<Entry>], names: Option<&Vec<String>>) -> Vec<Arc<Entry>> {
    let is_named =
        |tool: &&Arc<Entry>| names.is_none_or(|names| names.iter().any(|name| tool.goes_by(name)));
    tools.iter().filter(is_named).cloned().collect()
}

/// Those of `tools` that the operator lets an agent at `depth` have.
fn usable(shared: &Shared, tools: &[Arc<Entry>], depth: u32) -> Vec<Arc<Entry>> {
    let helpers = &shared.config.helpers;
    let may_dispatch = helpers.enabled && depth < helpers.max_depth;
    let is_usable = |tool: &&Arc<Entry>| {
        (may_dispatch || tool.name() != DELEGATE) && !tool.policy.denies_all(depth > 0)
    };
    tools.iter().filter(is_usable).cloned().collect()
}

fn list(tools: &[Arc<Entry>]) -> String {
    let names: Vec<_> = tools.iter().map(|tool| tool.name()).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
