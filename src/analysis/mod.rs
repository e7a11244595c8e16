//! Answers from the record alone: the call tree, a step's inputs and outputs, and blame.

mod blame;
mod detail;
mod matching;
mod tree;

pub use blame::{Blame, Confidence, Hop, Origin, Verdict, blame};
pub use detail::{StepDetail, StepEvent, StepMessage, detail};
pub use tree::{Step, Tree, helpers, tree};
