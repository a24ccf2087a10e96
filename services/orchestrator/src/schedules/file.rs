//! One schedule, read from its markdown file.

use std::time::Duration;

use agent_tools::{ArgumentError, decode, schema_of};
use forge_repo::{Document, Frontmatter, Warning, fold};
use jiff::tz::TimeZone;
use jobs_store::Labels;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use supervisor::{Error, Terms};

use super::Timetable;

const MAX_NAME_BYTES: usize = 200;
const DEFAULT_CATCH_UP_WITHIN: Duration = Duration::from_secs(12 * 3600);
/// What other schedulers call the fields. To ignore one would run the schedule wrongly.
const SYNONYMS: [(&str, &str); 7] = [
    ("agent", "bot"),
    ("disabled", "enabled"),
    ("if", "when"),
    ("paused", "enabled"),
    ("retries", "max_retries"),
    ("timeout", "timeout_seconds"),
    ("tz", "timezone"),
];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Schedule {
    /// Its path below the folder of schedules, without the extension.
    pub name: String,
    /// The name with its letter case taken out, under which its history is stored.
    pub key: String,
    pub path: String,
    pub description: Option<String>,
    pub enabled: bool,
    pub timetable: Timetable,
    /// An agent's id or name, or `group/handle`.
    pub bot: String,
    /// The body, with its includes resolved.
    pub task: String,
    pub overlap: Overlap,
    pub catch_up: CatchUp,
    /// How late a missed slot may still run.
    pub catch_up_within: Duration,
    pub when: Option<Condition>,
    pub terms: Terms,
    pub labels: Labels,
}

/// What becomes of a slot while an earlier run is going.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Overlap {
    #[default]
    Skip,
    Queue,
    Allow,
}

/// Which of the slots that were missed still run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CatchUp {
    #[default]
    Once,
    Skip,
    All,
}

/// What must hold for a slot to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Condition {
    OpenTodos,
    ActiveProjects,
    NewMemories,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Fields {
    cron: String,
    timezone: String,
    bot: String,
    enabled: Option<bool>,
    overlap: Overlap,
    catch_up: CatchUp,
    #[schemars(range(min = 1))]
    catch_up_within_seconds: Option<u32>,
    when: Option<Condition>,
    #[schemars(length(max = 100))]
    title: Option<String>,
    #[schemars(length(max = 100))]
    department: Option<String>,
    #[schemars(length(max = 100))]
    project: Option<String>,
    #[schemars(length(max = 100))]
    phase: Option<String>,
    #[schemars(length(max = 500))]
    work_product: Option<String>,
}

impl Schedule {
    /// A file that was only partly understood gives no schedule: it would run under the wrong rules.
    pub(crate) fn read(name: &str, document: &Document, task: &str) -> Result<Self, Warning> {
        if let Some(warning) = document.warnings().into_iter().next() {
            return Err(warning);
        }
        let frontmatter = document.frontmatter();
        let fault = |field: &str, cause: String| Warning {
            line: Some(line_of(frontmatter, field)),
            ..Warning::new(document.path(), cause)
        };
        if let Some((key, meant)) = misnamed_key(frontmatter) {
            return Err(fault(key, format!("`{key}` is not a field. Did you mean `{meant}`?")));
        }
        if name.len() > MAX_NAME_BYTES {
            return Err(fault("", format!("the name is over {MAX_NAME_BYTES} bytes. Shorten it")));
        }

        let written = Value::Object(frontmatter.to_map());
        let invalid = |error: ArgumentError| fault(&error.field, error.to_string());
        let fields: Fields = decode(written.clone()).map_err(invalid)?;
        let terms = split_lists(decode(written).map_err(invalid)?);
        if let Err(Error::Invalid { field, message }) = terms.policy(true) {
            return Err(fault(field, message));
        }

        let required = |field: &str, value: &str, example: &str| match value.trim() {
            "" => Err(fault(
                field,
                format!(
                    "`{field}` is missing. Add `{field}: {example}` between two `---` lines at the top"
                ),
            )),
            value => Ok(value.to_owned()),
        };
        let cron = required("cron", &fields.cron, "0 9 * * *")?;
        let bot = required("bot", &fields.bot, "forge/task-runner")?;
        let zone = time_zone(&fields.timezone).map_err(|cause| fault("timezone", cause))?;
        let timetable = Timetable::new(&cron, zone)
            .map_err(|cause| fault("cron", format!("`cron` {cause}")))?;
        if task.trim().is_empty() {
            let cause = "the task is empty. Write it below the frontmatter";
            let line = Some(document.text().lines().count());
            return Err(Warning { line, ..Warning::new(document.path(), cause) });
        }

        let Fields { title, department, project, phase, work_product, catch_up, .. } = fields;
        let title = title.filter(|title| !title.trim().is_empty()).or_else(|| Some(name.into()));
        let catch_up_within = match (fields.catch_up_within_seconds, catch_up) {
            (Some(seconds), _) => Duration::from_secs(seconds.into()),
            (None, CatchUp::All) => Duration::MAX,
            (None, _) => DEFAULT_CATCH_UP_WITHIN,
        };
        Ok(Self {
            name: name.into(),
            key: fold(name),
            path: document.path().into(),
            description: frontmatter.text("description"),
            enabled: fields.enabled.unwrap_or(true),
            timetable,
            bot,
            task: task.trim().into(),
            overlap: fields.overlap,
            catch_up,
            catch_up_within,
            when: fields.when,
            terms,
            labels: Labels { title, department, project, phase, work_product },
        })
    }
}

fn time_zone(name: &str) -> Result<TimeZone, String> {
    match name.trim() {
        "" => Ok(TimeZone::UTC),
        name => TimeZone::get(&name.replace(' ', "_")).map_err(|_| {
            format!("`timezone` cannot be `{name:.60}`. Write an IANA name, such as Europe/Paris")
        }),
    }
}

/// A list may also be written as `a, b, c`.
fn split_lists(mut terms: Terms) -> Terms {
    for list in [&mut terms.required_tools, &mut terms.fallback_agents].into_iter().flatten() {
        *list = list.iter().flat_map(|item| item.split(',')).map(|it| it.trim().into()).collect();
    }
    terms
}

/// A key without its separators, since `catch_up`, `catch-up` and `catchUp` are one field.
fn letters(key: &str) -> String {
    key.replace(['_', '-', ' '], "")
}

/// The line of the key that holds a field, such as `required_tools[2]`, or else the first line.
fn line_of(frontmatter: &Frontmatter, field: &str) -> usize {
    let field = letters(field.split(['[', '.']).next().unwrap_or_default());
    let key = frontmatter.iter().map(|(key, _)| key).find(|key| letters(key) == field);
    key.and_then(|key| frontmatter.line(key)).unwrap_or(1)
}

/// A key that is a slip or a synonym for a field, and that field. Any other key is the author's own.
fn misnamed_key(frontmatter: &Frontmatter) -> Option<(&str, String)> {
    let schemas = [schema_of::<Fields>(), schema_of::<Terms>()];
    let fields = schemas.iter().filter_map(|schema| schema.get("properties")?.as_object());
    let fields: Vec<_> = fields.flat_map(Map::keys).map(|field| (letters(field), field)).collect();
    frontmatter.iter().find_map(|(key, _)| {
        let written = letters(key);
        if fields.iter().any(|(field, _)| *field == written) {
            return None;
        }
        let slip = fields.iter().find(|(field, _)| strsim::osa_distance(&written, field) == 1);
        let synonym = SYNONYMS.iter().find(|(synonym, _)| *synonym == written);
        let meant = slip.map(|(_, field)| field.as_str()).or(synonym.map(|(_, field)| *field))?;
        Some((key, meant.to_owned()))
    })
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    fn read(fields: &str) -> Result<Schedule, Warning> {
        let document = Document::parse("Nightly.md", &format!("---\n{fields}\n---\nTidy up.\n"));
        Schedule::read("Nightly", &document, document.body())
    }

    pub(in crate::schedules) fn schedule(fields: &str) -> Schedule {
        read(&format!("bot: Writer\n{fields}")).unwrap()
    }

    #[test]
    fn the_starter_repos_schedules_load() {
        let folder = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../deploy/starter-repo/Forge/Configs/Schedules"
        );
        let conditions =
            ["Project_Runner", "Task_Runner", "Memory_Compaction", "Infrastructure_Check"].map(
                |name| {
                    let document =
                        Document::read(name, format!("{folder}/{name}.md").as_ref()).unwrap();
                    Schedule::read(name, &document, document.body()).unwrap().when
                },
            );
        let hourly_and_daily =
            [Condition::ActiveProjects, Condition::OpenTodos, Condition::NewMemories];
        assert_eq!(conditions[..3], hourly_and_daily.map(Some));
    }

    #[test]
    fn fields_are_read_as_people_write_them() {
        let clean = schedule(
            "cron: \"*/5 * * * *\"\ntimezone: America/New_York\ncatch_up: all\nwhen: open-todos\n\
             max_retries: 2\nrequired_tools: [a, b]",
        );
        let loose = schedule(
            "Cron: */5  *\t* * *  # often\nTime Zone: america/new york\ncatchUp: All\n\
             when: open_todos\nmax-retries: '2'\nrequired_tools: a, b\nauthor: me\noverlap:",
        );
        assert_eq!(loose, clean);
        assert_eq!(clean.when, Some(Condition::OpenTodos));
        assert_eq!(clean.terms.max_retries, Some(2));
    }

    #[test]
    fn a_damaged_file_gives_a_timetable_that_moves_on_or_a_warning_with_its_line() {
        let samples = [
            "---\nbot: a\ncron: */5 9-17 * jan,JUL mon-fri\ntimezone: America/Santiago\noverlap: queue\n---\nGo.",
            "---\nbot: a\ncron: \"0 30 2 L * 1#2\"\ncatch_up: all\nrequired_tools: [a, b]\n---\nGo.",
            "---\nbot: a\ncron: @daily\nmax_retries: 2\nresult_schema: {\"type\": \"object\"}\n---\nGo.",
        ];
        let now = "2027-03-14T06:59:59Z".parse().unwrap();
        for case in test_kit::fuzz::cases(&samples, 500) {
            let document = Document::parse("Nightly.md", &case);
            match Schedule::read("Nightly", &document, document.body()) {
                Ok(Schedule { timetable, .. }) => {
                    let next = timetable.after(now).unwrap();
                    assert!(next > now && timetable.has_slot(next), "{next}");
                }
                Err(warning) => {
                    let lines = 1..=document.text().lines().count().max(1);
                    assert!(warning.line.is_some_and(|line| lines.contains(&line)), "{warning}");
                }
            }
        }
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (fields, line, cause) in [
            ("bot: a", 1, "`cron` is missing"),
            ("cron: @daily", 1, "`bot` is missing"),
            ("bot: a\ncron: 61 * * * *", 3, "cannot be `61 * * * *`"),
            ("bot: a\ncron: * * * *", 3, "five fields"),
            ("bot: a\ncron: 0 0 0 * * * 2030", 3, "five fields"),
            ("bot: a\ncron: @often", 3, "@hourly"),
            ("bot: a\ncron: */0 * * * *", 3, "cannot be"),
            ("bot: a\ncron: 0 0 30 2 *", 3, "never comes"),
            ("bot: a\ncron: @daily\ncron: @hourly", 4, "given twice"),
            ("bot: a\ncron: @daily\ntimezone: Mars/Olympus", 4, "IANA"),
            ("bot: a\ncron: @daily\ntimezome: UTC", 4, "Did you mean `timezone`"),
            ("bot: a\ncron: @daily\ntz: UTC", 4, "Did you mean `timezone`"),
            ("bot: a\ncron: @daily\ncatch-up: twice", 4, "once"),
            ("bot: a\ncron: @daily\nwhen: raining", 4, "open-todos"),
            ("bot: a\ncron: @daily\nmax_retries: 99", 4, "max_retries"),
            ("bot: a\ncron: @daily\nresult_schema: {type: 3}", 4, "not valid"),
        ] {
            let fault = read(fields).unwrap_err();
            assert!(fault.line == Some(line) && fault.cause.contains(cause), "{fields}: {fault}");
        }
    }
}
