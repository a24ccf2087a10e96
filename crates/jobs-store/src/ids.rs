//! Ids, each a type of its own.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident $(, $prefix:literal)?) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, sqlx::Type)]
        #[schemars(inline)]
        #[sqlx(transparent)]
        pub struct $name(String);

        impl $name {
            $(pub fn generate() -> Self {
                Self(format!(concat!($prefix, "_{}"), cuid2::create_id()))
            })?

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(id: String) -> Self {
                Self(id)
            }
        }

        impl From<&str> for $name {
            fn from(id: &str) -> Self {
                Self(crate::storable(id).into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }
    };
}

text_id!(JobId, "agt");
text_id!(MemoryId, "mem");
text_id!(TodoId, "tdi");
text_id!(TodoListId, "tdl");
text_id!(
    /// Whose work something is: a LibreChat user's id, or `operator`.
    Owner
);

impl Owner {
    pub const OPERATOR: &str = "operator";

    pub fn operator() -> Self {
        Self::OPERATOR.into()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ReplicaId(pub(crate) i32);

impl fmt::Display for ReplicaId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
