//! Answers from the record alone: the call tree, a step's inputs and outputs, and blame.

mod blame;
mod detail;
mod lines;
mod matching;
mod tree;
mod writes;

pub use blame::{Blame, Confidence, Hop, Origin, Verdict, blame};
pub use detail::{StepDetail, StepEvent, StepMessage, detail};
pub use lines::{Line, history, lines};
pub use tree::{Step, Tree, helpers, tree};
pub use writes::{Depth, Entry, Reading, Story, TextBlame, blame_text, entries, family};
