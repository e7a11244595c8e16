//! Identifiers. Those that users see are lower-case hex, as in Jaeger and Grafana.

use std::{fmt, num::ParseIntError, str::FromStr};

use super::SetupError;

macro_rules! hex_id {
    ($(#[$doc:meta])* $name:ident($integer:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
        #[schema(value_type = String)]
        #[cfg_attr(test, derive(ts_rs::TS), ts(type = "string"))]
        pub struct $name(pub $integer);

        impl $name {
            /// Lends its digits.
            pub fn with_str<T>(self, take: impl FnOnce(&str) -> T) -> T {
                take(const_hex::Buffer::<_>::new().format(&self.0.to_be_bytes()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.with_str(|digits| formatter.write_str(digits))
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(hex: &str) -> Result<Self, Self::Err> {
                <$integer>::from_str_radix(hex, 16).map(Self)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.with_str(|digits| serializer.serialize_str(digits))
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

hex_id!(
    /// One request and all it caused.
    TraceId(u128)
);
hex_id!(
    /// One step. A helper's id is the id of its `invoke_agent` span.
    SpanId(u64)
);
hex_id!(
    /// The main agent's history with one user.
    ConversationId(u64)
);

/// A message's number in one store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct MessageId(pub i64);

impl SpanId {
    /// The producer of a received message that no span explains. It is no valid id.
    pub const UNKNOWN: Self = Self(0);
}

/// The one of `ids` that starts with `prefix`, if any does.
pub fn by_prefix<T: fmt::Display>(
    prefix: &str,
    ids: impl IntoIterator<Item = T>,
) -> Result<Option<T>, SetupError> {
    let start = prefix.to_lowercase();
    let mut found =
        ids.into_iter().filter(|id| !start.is_empty() && id.to_string().starts_with(&start));
    match (found.next(), found.next()) {
        (Some(first), Some(second)) => Err(SetupError(format!(
            "{prefix:?} starts both {first} and {second}. Give more of the id."
        ))),
        (first, _) => Ok(first),
    }
}
