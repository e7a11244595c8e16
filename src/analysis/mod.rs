//! Answers from the record: the call tree, a step's inputs and outputs, blame, findings,
//! search, and the comparison of two runs.

mod blame;
mod detail;
mod diff;
mod findings;
mod lines;
mod matching;
mod outline;
mod postmortem;
mod received;
mod record;
mod search;
mod tree;
mod writes;

pub use blame::{Blame, Cause, Confidence, Gap, Hop, OtherOrigin, Verdict, blame};
pub use detail::{StepDetail, StepEvent, StepMessage, StepWrite, detail};
pub use diff::{AgentPair, Comparison, Parting, Side, WriteChange, diff};
pub use findings::{
    Finding, FindingKind, Findings, Severity, Sourcing, Statement, count_warnings, findings,
};
pub use lines::{Line, Version, history, lines, newest_version};
pub use matching::{ClaimKind, Likeness, Relation};
pub use outline::{Outline, OutlineRow, outline};
pub use postmortem::{Form, postmortem};
pub use received::{is_settled, settle, settle_quiet};
pub use record::Spot;
pub use search::{Found, index, search};
pub use tree::{Proposal, Step, Tree, helpers, proposals, tree, tree_json};
pub use writes::{
    Depth, Entry, Instruction, Reading, Story, TextBlame, among, blame_text, entries, of_run,
};
