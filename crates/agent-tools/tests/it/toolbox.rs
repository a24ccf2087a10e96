//! Tools called in process, and groups combined.

use agent_tools::{NoArguments, Tool, ToolError, Toolbox};
use serde_json::{Value, json};

fn reporter(name: &str, group: &'static str) -> Tool<u32> {
    Tool::new(name, "Reports its context.", move |context, _: NoArguments| async move {
        Ok(json!({ "context": context, "group": group }))
    })
}

#[tokio::test]
async fn groups_combine_in_order_and_none_shadows_another() {
    let own = Toolbox::new([reporter("b", "own"), reporter("a", "own")]);
    let outside = Toolbox::new([reporter("a", "outside")]);
    let all = own.merge(&outside).merge(&outside.prefixed("x__")).filter(|tool| tool.name != "b");

    assert_eq!(all.iter().map(Tool::name).collect::<Vec<_>>(), ["a", "x__a"]);
    let call = |name| all.call(name, 4, Value::Null);
    assert_eq!(call("a").await.unwrap(), json!({ "context": 4, "group": "own" }));
    assert_eq!(call("x__a").await.unwrap()["group"], "outside");
    assert_eq!(
        call("b").await.unwrap_err().to_string(),
        "Error: There is no tool named `b`. Call one of: a, x__a."
    );
}

#[tokio::test]
async fn an_outside_tool_gets_arguments_that_fit_its_schema() {
    let schema = json!({
        "properties": {
            "page": { "type": "integer" },
            "parent": { "type": ["string", "null"] },
            "tags": { "anyOf": [{ "type": "string" }, { "type": "array" }] },
        },
        "required": ["parent"],
    });
    let echo = Tool::from_schema("echo", "", &schema, async |(), sent| Ok(sent.into()));
    let sent = json!(r#"{"page": "2", "parent": null, "tags": ["a"], "more": 1}"#);
    let expected = json!({ "page": 2, "parent": null, "tags": ["a"], "more": 1 });
    assert_eq!(echo.call((), sent).await.unwrap(), expected);
}

#[tokio::test]
async fn a_panic_costs_one_call() {
    async fn broken((): (), _: NoArguments) -> Result<Value, ToolError> {
        panic!("on purpose")
    }
    let error = Tool::new("broken", "", broken).call((), json!({})).await.unwrap_err();
    assert!(error.to_string().starts_with("Error: `broken` failed"), "{error}");
}

#[test]
fn an_error_has_its_prefix_once() {
    assert_eq!(ToolError::new("Error: no such job").to_string(), "Error: no such job");
}
