//! The readers of events and of JSON, on damaged input.

use bot_client::{classify_error, read_json, sse};
use futures::{StreamExt, stream};
use serde_json::Value;
use test_kit::fuzz;

async fn events(chunks: Vec<Vec<u8>>) -> Vec<Result<sse::Event, sse::Error<()>>> {
    sse::events(stream::iter(chunks).map(|chunk| Ok(chunk.into()))).collect().await
}

#[tokio::test]
async fn events_do_not_depend_on_where_the_body_is_cut() {
    let samples = [
        "event: message\ndata: {\"text\":\"é🦀\"}\n\n: ping\n\nevent: error\ndata: {}\n\n",
        "\u{feff}id: 1\r\nretry: 10\r\ndata: a\r\ndata:b\r\n\r\ndata\r\rdata: [DONE]\n\n",
    ];
    for (number, mut case) in fuzz::cases(&samples, 500).enumerate() {
        let chunks = case.chunks(number % 2 == 0);
        let whole = events(vec![chunks.concat()]).await;
        assert!(whole.iter().all(Result::is_ok), "{whole:?}");
        assert_eq!(events(chunks).await, whole);
    }
}

#[test]
fn json_loses_its_nuls_and_nothing_else() {
    let samples =
        [r#"{"a":["x\ud83d\ude00\n",1.5,{"\u00e9":"\\u0000"}]}"#, r#""\ud83d \u0000 \\""#];
    for case in fuzz::cases(&samples, 2000) {
        let read = read_json::<Value>(&mut case.to_owned());
        let mut written = read.as_ref().map(Value::to_string).unwrap_or_default();
        assert!(!written.replace(r"\\", "").contains(r"\u0000"));
        if let Ok(strict) = serde_json::from_str::<Value>(&case) {
            assert_eq!(read.ok(), read_json(&mut strict.to_string()).ok());
            assert!(read_json::<Value>(&mut written).is_ok());
        }
    }
}

#[test]
fn any_error_can_be_classed_and_stored() {
    let samples = [
        "An error occurred while processing the request: 429 Rate limit reached. Please try again in 1m2.5s.",
        r#"{"error":{"message":"Please retry after 20 seconds","type":"rate_limit_error","code":429}}"#,
        r#"400 {"type":"error","error":{"message":"prompt is too long: 200001 tokens"}}"#,
    ];
    for case in fuzz::cases(&samples, 2000) {
        assert!(!classify_error(&case, None).message.contains('\0'));
    }
}
