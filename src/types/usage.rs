//! Token counts and cost.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Tokens and cost summed over model calls. A figure that no call had is `None`, never 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Usage {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    /// Calls that may have been billed but reported no usage. The counts leave them out.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[cfg_attr(test, ts(as = "Option<u32>", optional))]
    pub unreported_calls: u32,
    /// What the budget was charged for those calls. The cost includes it.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[cfg_attr(test, ts(as = "Option<u64>", optional))]
    pub estimated_tokens: u64,
    /// Calls whose price is unknown. The cost leaves them out.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[cfg_attr(test, ts(as = "Option<u32>", optional))]
    pub unpriced_calls: u32,
}

impl Usage {
    /// These figures as those of one call that the server took on.
    pub fn billed(self) -> Self {
        let unreported = self.input_tokens.is_none() || self.output_tokens.is_none();
        Self {
            unreported_calls: unreported.into(),
            unpriced_calls: self.cost_usd.is_none().into(),
            ..self
        }
    }

    /// The tokens that servers reported.
    pub fn total(&self) -> Option<u64> {
        add(self.input_tokens, self.output_tokens)
    }

    /// The tokens that count against a budget.
    pub fn charged(&self) -> u64 {
        self.total().unwrap_or_default() + self.estimated_tokens
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = add(self.input_tokens, other.input_tokens);
        self.output_tokens = add(self.output_tokens, other.output_tokens);
        let costs = self.cost_usd.into_iter().chain(other.cost_usd);
        self.cost_usd = costs.reduce(|left, right| left + right).map(round_cost);
        self.unreported_calls += other.unreported_calls;
        self.estimated_tokens += other.estimated_tokens;
        self.unpriced_calls += other.unpriced_calls;
    }
}

/// To a billionth of a dollar, so that a sum does not depend on its order.
pub fn round_cost(usd: f64) -> f64 {
    (usd * 1e9).round() / 1e9
}

fn add(left: Option<u64>, right: Option<u64>) -> Option<u64> {
    left.into_iter().chain(right).reduce(u64::saturating_add)
}

fn is_zero<T: Default + PartialEq>(count: &T) -> bool {
    *count == T::default()
}
