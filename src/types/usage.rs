//! Token counts.

use std::ops::AddAssign;

use serde::Serialize;

/// Tokens summed over model calls. A count that no call reported is `None`, never 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Usage {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// Calls that may have been billed but reported no usage. The counts leave them out.
    #[serde(skip_serializing_if = "is_zero")]
    #[cfg_attr(test, ts(as = "Option<u32>", optional))]
    pub unreported_calls: u32,
}

impl Usage {
    /// One call's usage. A call that the server turned away is not `billable`.
    pub fn of_call(input_tokens: Option<u64>, output_tokens: Option<u64>, billable: bool) -> Self {
        let unreported = billable && (input_tokens.is_none() || output_tokens.is_none());
        Self { input_tokens, output_tokens, unreported_calls: unreported.into() }
    }

    pub fn total(&self) -> Option<u64> {
        add(self.input_tokens, self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = add(self.input_tokens, other.input_tokens);
        self.output_tokens = add(self.output_tokens, other.output_tokens);
        self.unreported_calls += other.unreported_calls;
    }
}

fn add(left: Option<u64>, right: Option<u64>) -> Option<u64> {
    left.into_iter().chain(right).reduce(u64::saturating_add)
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}
