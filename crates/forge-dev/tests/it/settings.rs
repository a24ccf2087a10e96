//! The tables of docs/settings.md are what the three services declare.

use std::fs;

use clap::{Arg, Command, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const MARKER: &str = "<!-- The rest is generated: FORGE_UPDATE_DOCS=1 cargo test settings -->\n";
const TABLE_HEAD: &str =
    "| Variable and flag | Read by | Default | Meaning |\n| --- | --- | --- | --- |\n";

/// A setting as the first program to read it declares it, and the letters of all that read it.
struct Row {
    setting: Arg,
    readers: Vec<&'static str>,
}

fn rows() -> Vec<Row> {
    let orchestrator = orchestrator::Cli::command();
    let client = orchestrator.find_subcommand("jobs").cloned();
    let programs = [
        ("O", orchestrator),
        ("S", forge_spawn_mcp::Settings::command()),
        ("D", forge_discovery_mcp::Settings::command()),
    ];
    let mut rows = Vec::<Row>::new();
    for (letter, program) in programs.into_iter().chain(client.map(|client| ("C", client))) {
        for setting in variables(&program) {
            match rows.iter_mut().find(|row| row.setting.get_env() == setting.get_env()) {
                Some(row) => row.readers.push(letter),
                None => rows.push(Row { setting: setting.clone(), readers: vec![letter] }),
            }
        }
    }
    rows
}

fn variables(program: &Command) -> impl Iterator<Item = &Arg> {
    program.get_arguments().filter(|setting| setting.get_env().is_some())
}

impl Row {
    fn heading(&self) -> &str {
        self.setting.get_help_heading().unwrap_or("The service and its repo")
    }

    fn markdown(&self) -> String {
        let Self { setting, readers } = self;
        let help = setting.get_help().map(ToString::to_string).unwrap_or_default();
        let (meaning, stated) = help.split_once(" [default: ").unwrap_or((&help, ""));
        let default = match setting.get_default_values() {
            [value, ..] => format!("`{}`", value.display()),
            [] if setting.is_required_set() => "required".into(),
            [] => stated.trim_end_matches(']').into(),
        };
        let form =
            setting.get_value_names().and_then(<[_]>::first).filter(|form| form.contains('='));
        let form = form.map(|form| format!(". Each is `{form}`")).unwrap_or_default();
        format!(
            "| `{}`<br>`--{}` | {} | {default} | {} |\n",
            setting.get_env().unwrap_or_default().display(),
            setting.get_long().unwrap_or_default(),
            readers.join(" "),
            format!("{meaning}{form}").replace('|', "\\|"),
        )
    }
}

#[test]
fn the_page_lists_every_setting_as_it_is_declared() -> anyhow::Result<()> {
    let mut tables = Vec::<(String, String)>::new();
    for row in rows() {
        match tables.iter_mut().find(|(heading, _)| heading == row.heading()) {
            Some((_, table)) => table.push_str(&row.markdown()),
            None => tables.push((row.heading().into(), row.markdown())),
        }
    }
    let tables =
        tables.iter().map(|(heading, rows)| format!("\n## {heading}\n\n{TABLE_HEAD}{rows}"));

    let page = fs::read_to_string(PAGE)?;
    let introduction = page.split(MARKER).next().unwrap_or_default();
    let expected = format!("{introduction}{MARKER}{}", tables.collect::<String>());
    if std::env::var_os("FORGE_UPDATE_DOCS").is_some() {
        fs::write(PAGE, &expected)?;
    }
    let is_current = fs::read_to_string(PAGE)? == expected;
    assert!(
        is_current,
        "docs/settings.md is out of date: run FORGE_UPDATE_DOCS=1 cargo test settings"
    );
    Ok(())
}
