//! Required tools and result schemas.

use serde_json::{Value, json};

use crate::job::*;

#[test]
fn a_required_tool_matches_with_or_without_its_server_and_never_by_prefix() {
    let cases = [
        ("save", "save", true),
        ("save", "save_mcp_files", true),
        ("save_mcp_files", "save", true),
        ("save_mcp_files", "save_mcp_files", true),
        ("save_mcp_files", "save_mcp_other", false),
        ("save", "save_draft", false),
        ("save", "save_draft_mcp_files", false),
        ("list", "list_mcp_servers_mcp_admin", false),
        ("save_draft", "save", false),
    ];
    for (required, called, matches) in cases {
        let mut job = Job::new(requiring(&[required]));
        job.call(called, "ok");
        assert_eq!(job.finish("Done.") == COMPLETE, matches, "{required} by {called}");
    }
}

#[test]
fn required_tools_need_a_success_and_count_across_attempts() {
    let mut job = Job::new(requiring(&["save", "publish"]));
    job.call("save", "ok");
    job.call("publish", "Error: no");
    assert_eq!(job.finish("Done."), again(Thread::Continue));
    let seen = "ended with no successful call of publish";
    assert_eq!(
        job.why(),
        (Rule::MissingTool, "required_tools: save, publish", seen, Action::Continue)
    );
    assert!(
        job.begin()
            .starts_with("You must call publish before finishing. Current state: Tool calls")
    );

    job.call("publish", "ok");
    assert_eq!(job.finish("Done."), COMPLETE);
}

#[test]
fn a_routed_job_must_also_call_its_agents_tools() {
    let mut job = Job::new(requiring(&["save"]));
    let required_tools = ["save".to_owned(), "publish".to_owned()].into();
    let work = Work { answer: "Done.".into(), required_tools, ..Work::default() };
    let routed = Outcome { ending: Ending::Finished, work, stored: true };
    job.call("save", "ok");
    assert_eq!(job.conclude(&routed), again(Thread::Continue));
    assert_eq!(job.why().1, "required_tools: save, publish");

    assert!(job.begin().starts_with("You must call publish before"));
    job.call("publish", "ok");
    assert_eq!(job.conclude(&routed), COMPLETE);
}

fn with_schema(schema: Value) -> Job {
    Job::new(Policy {
        result_schema: Some(ResultSchema::new(schema).unwrap()),
        ..Policy::default()
    })
}

#[test]
fn an_answer_is_read_with_or_without_a_fence() {
    let answers = [
        r#"{"code": "```"}"#,
        "```json\n{\"code\": \"```\"}\n```",
        "Here:\r\n````JSON\r\n{\"code\": \"```\"}\r\n````\r\nThat is all.",
        "```{\"code\": \"```\"}```",
    ];
    for answer in answers {
        let complete = Decision::Complete { value: Some(json!({ "code": "```" })) };
        assert_eq!(with_schema(json!({ "type": "object" })).finish(answer), complete, "{answer}");
    }
}

#[test]
fn a_miss_is_explained_and_only_a_new_conversation_is_told_the_schema() {
    let mut job = with_schema(json!({ "items": { "type": "integer" } }));
    assert!(job.prompt.ends_with("fits this schema:\n{\"items\":{\"type\":\"integer\"}}"));

    assert_eq!(job.finish("[1, true]"), again(Thread::Continue));
    let told = "Not done yet: the answer does not fit the schema: at $/1: true is not of type \"integer\". \
        Answer again, with only the JSON.";
    assert_eq!(job.begin(), told);
    job.finish("Three.");
    assert!(job.begin().contains("it is not JSON"));
    job.abort();
    assert!(job.begin().contains("fits this schema"));
}

#[test]
fn the_schema_of_a_routed_agent_counts_unless_the_job_has_its_own() {
    let result_schema = Some(ResultSchema::new(json!({ "type": "string" })).unwrap().into());
    let work = Work { answer: "3".into(), result_schema, ..Work::default() };
    let outcome = Outcome { ending: Ending::Finished, work, stored: true };
    assert_eq!(Job::plain().conclude(&outcome), again(Thread::Continue));
    let own = with_schema(json!({ "type": "integer" })).conclude(&outcome);
    assert_eq!(own, Decision::Complete { value: Some(json!(3)) });
}

#[test]
fn a_schema_that_refers_to_itself_for_ever_does_no_harm() {
    for schema in [json!({ "$ref": "#" }), json!({ "allOf": [{ "$ref": "#" }], "type": "integer" })]
    {
        if ResultSchema::new(schema.clone()).is_ok() {
            assert_eq!(
                with_schema(schema).finish("1"),
                Decision::Complete { value: Some(json!(1)) }
            );
        }
    }
}

#[test]
fn a_damaged_answer_completes_only_with_a_value_that_fits() {
    let samples = [
        r#"{"count": 1, "note": "```é"}"#,
        "Here:\n```json\n{\"count\": 2}\n```\nThat is all.",
        "````\n{\"count\": 3, \"list\": [1]}\n````",
    ];
    let count = json!({ "count": { "type": "integer", "minimum": 1 } });
    let schema = json!({ "type": "object", "required": ["count"], "properties": count });
    for answer in test_kit::fuzz::cases(&samples, 500) {
        let mut job = with_schema(schema.clone());
        match job.finish(&answer) {
            Decision::Complete { value } => assert!(value.unwrap()["count"].as_f64() >= Some(1.0)),
            decision => {
                assert_eq!(decision, again(Thread::Continue));
                assert!(job.begin().len() < 2500);
            }
        }
    }
}
