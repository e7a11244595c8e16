//! The closed sets of names, spelt the same in Rust, SQL, JSON and span attributes.

macro_rules! names {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[cfg_attr(test, derive(ts_rs::TS))]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => Err(format!("{text:?} is not a known {}", stringify!($name))),
                }
            }
        }
    };
}

names! {
    /// What a span stands for.
    Kind {
        Request = "request",
        Agent = "agent",
        Iteration = "iteration",
        Model = "model",
        Tool = "tool",
        Approval = "approval",
        Other = "other",
    }
}

names! {
    /// OpenTelemetry's span kind.
    OtelKind {
        Internal = "internal",
        Server = "server",
        Client = "client",
        Producer = "producer",
        Consumer = "consumer",
    }
}

names! {
    /// Where a span stands.
    SpanStatus {
        Running = "running",
        Ok = "ok",
        Error = "error",
        Denied = "denied",
        Cancelled = "cancelled",
        Interrupted = "interrupted",
    }
}

names! {
    /// Where a request, a turn or a helper stands.
    RunStatus {
        Queued = "queued",
        Running = "running",
        Completed = "completed",
        Failed = "failed",
        IterationLimit = "iteration_limit",
        BudgetExhausted = "budget_exhausted",
        TimedOut = "timed_out",
        Cancelled = "cancelled",
        Interrupted = "interrupted",
    }
}

names! {
    /// Who a message speaks for.
    Role {
        System = "system",
        User = "user",
        Assistant = "assistant",
        Tool = "tool",
        /// A background helper's result. Providers receive it as a user message.
        Helper = "helper",
        /// A word from the runtime. Providers receive it as a user message.
        Notice = "notice",
    }
}

names! {
    /// Where a request came from.
    Origin {
        Run = "run",
        Chat = "chat",
        Api = "api",
        Schedule = "schedule",
        Fork = "fork",
        /// A client of the OpenAI-compatible routes.
        Client = "client",
        /// Such a client's own housekeeping, such as a title for a chat.
        Chore = "chore",
        Library = "library",
        /// Another program ran it, and its spans were received or imported.
        Received = "received",
    }
}

names! {
    /// What is special about a fork's step.
    Mark {
        /// It was not run: its result is the first run's.
        Reused = "reused",
        /// Its result, or a helper's task, is the user's correction.
        Corrected = "corrected",
        /// Its writes were recorded, and not made.
        Proposed = "proposed",
    }
}

names! {
    Decision {
        Allow = "allow",
        Deny = "deny",
    }
}

names! {
    /// Who or what decided on a tool call.
    Decider {
        /// The operator, at the terminal.
        Terminal = "terminal",
        /// The operator, through the HTTP API.
        Api = "api",
        /// The operator, who had allowed the tool for the whole conversation.
        Conversation = "conversation",
        /// The operator, beforehand: by this flag or a schedule's `allow`.
        Flag = "--allow",
        /// The operator's policy, which did not ask.
        Policy = "policy",
        Deadline = "deadline",
        /// Nobody was there to ask.
        Unattended = "unattended",
        /// The user answered the main agent's question with another message.
        NewMessage = "new_message",
        /// The agent was stopped first.
        Stop = "stop",
    }
}

names! {
    /// What a write does to its target.
    Action {
        Create = "create",
        Modify = "modify",
        Delete = "delete",
        Call = "call",
        Erase = "erase",
    }
}

names! {
    /// What a write's target is.
    WriteKind {
        /// A file, link or folder in a workspace.
        File = "file",
        Note = "note",
        /// Files that git ignores, too many or too large to keep.
        Output = "output",
        /// Whatever a tool outside Spanloom acts on.
        Outside = "outside",
        /// A tombstone: the contents that it names were erased.
        Erasure = "erasure",
    }
}

names! {
    /// What became of a write.
    WriteState {
        /// It is being made now.
        Intended = "intended",
        Applied = "applied",
        /// It never reached the file.
        Abandoned = "abandoned",
        /// It ended in an error, and may have had part of its effect.
        Failed = "failed",
        /// An outside call got no answer, or its process died and the file has changed since.
        Unknown = "unknown",
        /// A fork would have made it. It is not in the ledger.
        Proposed = "proposed",
    }
}

impl Role {
    /// The role among the four that providers know.
    pub fn for_provider(self) -> Self {
        match self {
            Self::Helper | Self::Notice => Self::User,
            Self::System | Self::User | Self::Assistant | Self::Tool => self,
        }
    }
}

impl From<RunStatus> for SpanStatus {
    fn from(status: RunStatus) -> Self {
        match status {
            RunStatus::Queued | RunStatus::Running => Self::Running,
            RunStatus::Completed => Self::Ok,
            RunStatus::Failed
            | RunStatus::IterationLimit
            | RunStatus::BudgetExhausted
            | RunStatus::TimedOut => Self::Error,
            RunStatus::Cancelled => Self::Cancelled,
            RunStatus::Interrupted => Self::Interrupted,
        }
    }
}

impl WriteKind {
    /// Its target has content that can be read, compared and restored.
    pub fn has_versions(self) -> bool {
        matches!(self, Self::File | Self::Note)
    }
}
