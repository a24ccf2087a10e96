//! States are shown by the names that they have in JSON and in SQL.

use std::fmt;

use crate::{Assignee, Destination, Resolution, Status, TodoKind, TodoStatus, name_of};

macro_rules! display_by_name {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&name_of(self))
            }
        }
    )*};
}

display_by_name!(Assignee, Destination, Resolution, Status, TodoKind, TodoStatus);
