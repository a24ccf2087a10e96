//! Recorded streams, damaged, through the translator and on into a monitor.

use futures::{StreamExt, stream};
use monitor_core::{Assignment, Decision, Ledger, Mail, Moment, Monitor, Policy, RunEvent};
use test_kit::fuzz;
use uuid::Uuid;

use super::frames::{Last, Translator};
use crate::{Run, sse};

const MAX_SAMPLE_BYTES: usize = 20_000;

#[tokio::test]
async fn no_frame_upsets_the_translator_or_the_monitor() {
    let folder = |version| format!("{}/tests/recordings/{version}", env!("CARGO_MANIFEST_DIR"));
    let mut samples =
        ["v0.8.7", "v0.8.8-rc1"].map(|it| fuzz::samples_in(folder(it), "sse")).concat();
    samples.retain(|sample| sample.len() < MAX_SAMPLE_BYTES);

    let mut completed = 0;
    for case in fuzz::cases(&samples, 500) {
        let (now, mail) = (Moment::default(), Mail::default());
        let (mut monitor, _) =
            Monitor::begin(now, Policy::default(), Ledger::default(), Assignment::default(), &mail);
        let mut translator = Translator::new(run_of(&case));
        let mut frames = sse::events(stream::iter([Ok::<_, ()>(case.to_owned().into())]));
        let mut open_calls = Vec::new();
        while let Some(Ok(frame)) = frames.next().await {
            let last = translator.read(frame);
            for event in translator.events.drain(..) {
                assert_holds_no_nul(&event);
                match &event {
                    RunEvent::Snapshot(work) => {
                        open_calls.extend(work.tool_calls.iter().map(|call| call.id.clone()))
                    }
                    RunEvent::ToolOpened { id, .. } => open_calls.push(id.clone()),
                    RunEvent::ToolClosed(call) => assert!(open_calls.contains(&call.id)),
                    _ => {}
                }
                monitor.handle_event(now, event, &mail);
            }
            if let Some(Last::Ended(outcome) | Last::Aborted(outcome)) = last {
                assert_holds_no_nul(&outcome);
                if let Decision::Complete { .. } = monitor.conclude(now, &outcome, &mail, 0.5) {
                    assert!(!outcome.work.answer.trim().is_empty());
                    completed += 1;
                }
                break;
            }
        }
        let stored = serde_json::to_string(monitor.ledger()).unwrap();
        serde_json::from_str::<Ledger>(&stored).unwrap();
    }
    assert!(completed > 0, "the cases never get past the checks on ids");
}

fn assert_holds_no_nul(value: &impl std::fmt::Debug) {
    assert!(!format!("{value:?}").replace(r"\\", "").contains(r"\0"));
}

/// The run that a recording is of, as far as it still says.
fn run_of(recording: &str) -> Run {
    let id_in = |message| {
        let (_, message) = recording.split_once(message)?;
        message.split_once(r#""messageId":""#)?.1.split_once('"')?.0.parse().ok()
    };
    Run {
        job_id: String::new(),
        epoch: 0,
        conversation_id: Uuid::nil(),
        parent_id: None,
        request_id: id_in("\"requestMessage\"").unwrap_or_default(),
        response_id: id_in("\"responseMessage\"").unwrap_or_default(),
    }
}
