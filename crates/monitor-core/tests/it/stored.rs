//! What this release stores, every later one must read. Add to these files; never edit them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::job::*;

/// Whether all that `stored` holds is still there in `kept`.
fn survives(stored: &Value, kept: &Value) -> bool {
    match stored {
        Value::Object(fields) => fields.iter().all(|(name, value)| survives(value, &kept[name])),
        Value::Array(items) => items.iter().enumerate().all(|(at, item)| survives(item, &kept[at])),
        _ => stored == kept,
    }
}

#[track_caller]
fn assert_opens_whole<T: Serialize + DeserializeOwned>(stored: &Value) {
    let kept = serde_json::to_value(serde_json::from_value::<T>(stored.clone()).unwrap()).unwrap();
    assert!(survives(stored, &kept), "{kept:#}");
}

#[test]
fn the_first_format_opens_whole() {
    let stored: Value = serde_json::from_str(include_str!("stored/v1.json")).unwrap();
    assert_opens_whole::<Policy>(&stored["policy"]);
    assert_opens_whole::<Ledger>(&stored["ledger"]);
    assert_opens_whole::<Vec<Step>>(&stored["journal"]);
    assert_opens_whole::<Vec<Stop>>(&stored["stops"]);
}
