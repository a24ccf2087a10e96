//! Arguments as models send them.

use agent_tools::{JsonObject, decode, parse_json, schema_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Mode {
    /// Waits for the answer.
    Monitor,
    FireAndForget,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Overrides {
    model: String,
    temperature: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Input {
    /// What to do.
    #[schemars(length(min = 1, max = 100), extend("x-alias" = "prompt"))]
    task: String,
    mode: Option<Mode>,
    #[schemars(range(min = 1, max = 3600))]
    seconds: Option<u32>,
    tokens: Option<u32>,
    #[serde(default)]
    detach: bool,
    #[serde(default)]
    #[schemars(length(max = 2))]
    required_tools: Vec<String>,
    title: Option<String>,
    overrides: Option<Overrides>,
    result_schema: Option<JsonObject>,
}

fn with(field: &str, value: Value) -> Value {
    let mut input = json!({ "task": "write" });
    input[field] = value;
    input
}

#[test]
fn loose_values_mean_what_they_say() {
    let cases = [
        ("seconds", json!("300"), json!(300)),
        ("seconds", json!(" 300.0 "), json!(300)),
        ("seconds", json!(300.0), json!(300)),
        ("seconds", json!(null), json!(null)),
        ("seconds", json!(""), json!(null)),
        ("detach", json!("True"), json!(true)),
        ("detach", json!(1), json!(true)),
        ("detach", json!(null), json!(false)),
        ("mode", json!("Monitor"), json!("monitor")),
        ("mode", json!("Fire-and-Forget"), json!("fire_and_forget")),
        ("mode", json!(""), json!(null)),
        ("title", json!(2027), json!("2027")),
        ("title", json!(""), json!("")),
        ("title", json!("[\"300\"]"), json!("[\"300\"]")),
        ("required_tools", json!("save"), json!(["save"])),
        ("required_tools", json!("[draft] save"), json!(["[draft] save"])),
        ("required_tools", json!(r#"["save", "send"]"#), json!(["save", "send"])),
        ("required_tools", json!(null), json!([])),
        (
            "overrides",
            json!(r#"{"model": "m", "temperature": "0.5"}"#),
            json!({ "model": "m", "temperature": 0.5 }),
        ),
        ("result_schema", json!({ "const": null }), json!({ "const": null })),
    ];
    for (field, sent, expected) in cases {
        let input: Input = decode(with(field, sent.clone())).unwrap();
        assert_eq!(json!(input)[field], expected, "{field} = {sent}");
    }
}

#[test]
fn field_names_may_be_respelled_and_unknown_ones_are_ignored() {
    let sent =
        json!({ "prompt": "write", "requiredTools": "save", "Title": "a", "title": "b", "x": 1 });
    let input: Input = decode(sent).unwrap();
    assert_eq!(input.task, "write");
    assert_eq!(input.required_tools, ["save"]);
    assert_eq!(input.title.unwrap(), "b");
}

#[test]
fn an_alias_has_its_fields_conversions_and_limits_and_is_not_shown() {
    let task = |sent| decode::<Input>(sent).map(|input| input.task).map_err(|it| it.to_string());
    assert_eq!(task(json!({ "Prompt": 12, "task": "" })).unwrap(), "12");
    assert_eq!(task(json!({ "prompt": "a", "task": "b" })).unwrap(), "b");
    assert_eq!(
        task(json!({ "prompt": "x".repeat(101) })).unwrap_err(),
        "`task` cannot be text of 101 characters. Send text of 1 to 100 characters."
    );
    assert!(!json!(schema_of::<Input>()).to_string().contains("prompt"));
}

#[test]
fn errors_name_the_field_and_say_what_to_send() {
    let missing = "`task` is missing. Send text of 1 to 100 characters: What to do.";
    let cases = [
        (json!({}), missing),
        (json!(null), missing),
        (json!({ "task": null }), missing),
        (json!([1]), "The input cannot be a list of 1. Send a JSON object."),
        (with("task", json!("")), r#"`task` cannot be "". Send text of 1 to 100 characters."#),
        (
            with("task", json!("é".repeat(101))),
            "`task` cannot be text of 101 characters. Send text of 1 to 100 characters.",
        ),
        (with("seconds", json!(-1)), "`seconds` cannot be -1. Send a whole number of 1 to 3600."),
        (with("seconds", json!(1.5)), "`seconds` cannot be 1.5. Send a whole number of 1 to 3600."),
        (
            with("seconds", json!("NaN")),
            r#"`seconds` cannot be "NaN". Send a whole number of 1 to 3600."#,
        ),
        (with("tokens", json!(1e12)), "`tokens` is out of range. Send a smaller number."),
        (with("detach", json!("maybe")), r#"`detach` cannot be "maybe". Send true or false."#),
        (
            with("mode", json!("wait")),
            r#"`mode` cannot be "wait". Send one of "fire_and_forget", "monitor"."#,
        ),
        (
            with("required_tools", json!(["a", {}])),
            "`required_tools[1]` cannot be an object. Send text.",
        ),
        (
            with("required_tools", json!(["a", "b", "c"])),
            "`required_tools` cannot be a list of 3. Send a list of at most 2 items.",
        ),
        (with("overrides", json!({})), "`overrides.model` is missing. Send text."),
    ];
    for (sent, expected) in cases {
        assert_eq!(decode::<Input>(sent).unwrap_err().to_string(), expected);
    }
}

#[test]
fn half_surrogates_are_replaced_and_whole_emoji_survive() {
    let cases = [
        (r#""cut \ud83d""#, "cut \u{FFFD}"),
        (r#""\ude00\ud83d\ude00\ud83d\ud83d\n""#, "\u{FFFD}😀\u{FFFD}\u{FFFD}\n"),
        (r#""\\ud83d \uD83D\u0000""#, "\\ud83d \u{FFFD}\0"),
    ];
    for (sent, expected) in cases {
        assert_eq!(parse_json(sent.as_bytes()).unwrap(), expected);
    }
    for broken in [r#""\ud8"#, r#""\"#, r#""\ud83d\"#] {
        assert!(parse_json(broken.as_bytes()).is_err());
    }
}

#[test]
fn damaged_input_is_read_for_good_or_refused_briefly() {
    let samples = [
        r#"{"task":"é\ud83d","mode":"Fire-And-Forget","seconds":"300","tokens":1.0,"detach":"yes","requiredTools":"a"}"#,
        r#"{"Task":"x","title":12,"overrides":"{\"model\":\"m\"}","result_schema":{"type":"object"}}"#,
        r#"{"task":"x","required_tools":["a","b"],"overrides":{"model":"m","temperature":"0.5"}}"#,
    ];
    for case in test_kit::fuzz::cases(&samples, 2000) {
        let Ok(value) = parse_json(case.as_bytes()) else {
            assert!(serde_json::from_str::<Value>(&case).is_err());
            continue;
        };
        match decode::<Input>(value) {
            Ok(input) => {
                assert!(input.seconds.is_none_or(|seconds| (1..=3600).contains(&seconds)));
                assert!(input.required_tools.len() <= 2);
                assert!((1..=100).contains(&input.task.chars().count()), "{input:?}");
                assert_eq!(json!(decode::<Input>(json!(input)).unwrap()), json!(input));
            }
            Err(error) => assert!(error.to_string().chars().count() < 600, "{error}"),
        }
    }
}
