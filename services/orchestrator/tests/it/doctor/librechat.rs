use std::fs;

use test_kit::librechat::{Memory, Options, Run, ScriptedLibreChat, Version};

use super::database::migrated;
use super::{Doctor, Faults};
use crate::harness::{Forge, KEY};

const SHIPPED: &str = include_str!("../../../../../deploy/librechat.yaml");

async fn stock(version: Version) -> ScriptedLibreChat {
    let options = Options { version, stock_limits: true, ..Options::default() };
    ScriptedLibreChat::start_with(options).await.unwrap()
}

async fn answer(run: Run) {
    run.say("OK");
}

#[tokio::test]
async fn any_number_of_checks_share_one_login_and_start_nothing() {
    let (chat, url) = (stock(Version::V088).await, migrated().await);
    chat.agent("Writer", answer);
    for _ in 0..3 {
        let all = Doctor::on(&url).envs(chat.env()).finds(&[]).await;
        assert!(all.contains("0.8.8 or later") && all.contains("1 agent(s): Writer"), "{all}");
    }
    for _ in 0..2 {
        let doctor = Doctor::on(&url).envs(chat.env()).env("LIBRECHAT_PASSWORD", "wrong");
        doctor.finds(&[("Incorrect password", "LIBRECHAT_PASSWORD")]).await;
    }
    let record = chat.record();
    assert_eq!((record.logins, record.violations, record.runs_started), (2, 0, 0));
}

#[tokio::test]
async fn each_fault_of_the_account_is_named() {
    let (chat, url) = (stock(Version::V087).await, migrated().await);
    let doctor = || Doctor::on(&url).envs(chat.env());
    chat.set_memory(Memory::Compulsory);
    let expected = [("memory cannot be turned off", "opt out"), ("sees no agent", "share")];
    assert!(doctor().finds(&expected).await.contains("version 0.8.7"));
    chat.set_memory(Memory::Optional);

    let marker = "sys__server__sys_mcp_forge";
    chat.agent("Viewed", answer);
    chat.set_tools(&chat.agent("Whole", answer), &[marker, "sys__all__sys_mcp_forge"]);
    chat.set_tools(&chat.agent("Trapped", answer), &[marker, "find_mcp_forge-discovery"]);
    let expected = [("`Trapped`", "sys__all__sys_mcp_forge"), ("`Wohle`", "Correct the name")];
    let all = doctor().env("FORGE_USER_AGENTS", "whole,Wohle").finds(&expected).await;
    assert!(all.contains("1 agent(s) were not checked"), "{all}");

    chat.ban();
    doctor().finds(&[("banned", "For a ban")]).await;
    chat.go_down().await.unwrap();
    doctor().finds(&[("cannot reach LibreChat", "LIBRECHAT_URL")]).await;
    doctor().env("LIBRECHAT_EMAIL", "").finds(&[("LIBRECHAT_EMAIL is not set", "setting")]).await;
    assert_eq!(chat.record().violations, 0);
}

#[tokio::test]
async fn librechat_is_checked_before_there_are_tables() {
    let chat = stock(Version::V088).await;
    chat.agent("Writer", answer);
    assert!(Doctor::new().await.envs(chat.env()).finds(&[]).await.contains("logged in"));
}

#[tokio::test]
async fn a_real_job_is_followed_to_its_end() {
    let forge = Forge::start().await;
    forge.chat.agent("Writer", answer);
    forge.chat.agent("Broken", |run: Run| async move { run.fail("the model is on fire") });
    let url = migrated().await;
    let port = forge.service.address().port().to_string();
    let spawn = |agent: &str| Doctor::on(&url).env("PORT", &port).flag("--spawn", agent);
    assert!(spawn("Writer").finds(&[]).await.contains("completed: OK"));
    spawn("Broken").finds(&[("on fire", "orchestrator jobs")]).await;
    spawn("Nobody").finds(&[("Nobody", "Mend")]).await;
}

async fn yaml_has(database: &str, yaml: &str, expected: &Faults<'_>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, yaml).unwrap();
    let all = Doctor::on(database).flag("--librechat-yaml", file.path()).finds(expected).await;
    assert!(!all.contains("s3cret"), "{all}");
}

#[tokio::test]
async fn sound_yaml_passes_however_it_is_saved() {
    let url = migrated().await;
    let other =
        "  other:\n    url: http://other:1/sse\n  local:\n    command: forge-discovery-mcp\n";
    let by_domain = SHIPPED.replace("allowedAddresses", "allowedDomains");
    for yaml in [
        SHIPPED.to_owned(),
        format!("\u{feff}{}", SHIPPED.replace('\n', "\r\n")),
        format!("{SHIPPED}{other}").replace("${FORGE_API_KEY}", KEY).replace("X-Forge", "x-forge"),
        by_domain
            .replace("'forge-spawn-mcp:8080'", "'*.internal'")
            .replace("n-mcp:", "n.internal:"),
    ] {
        yaml_has(&url, &yaml, &[]).await;
    }
}

#[tokio::test]
async fn each_fault_of_the_yaml_is_named() {
    let url = migrated().await;
    let address = "http://forge-spawn-mcp:8080/mcp";
    let no_user = ("which user", "X-Forge-User: '{{LIBRECHAT_USER_ID}}'");
    let in_key = "apiKey: { key: '{{LIBRECHAT_BODY_CONVERSATIONID}}' }";
    let cases: &[(&str, &str, &Faults<'_>)] = &[
        (
            "    requiresOAuth: false\n",
            "",
            &[("forge: LibreChat will take", "requiresOAuth: false")],
        ),
        ("streamable-http", "sse", &[("`type`", "streamable-http")]),
        ("8080/mcp", "8080", &[("no MCP at the path", "/mcp")]),
        (
            address,
            "http://localhost:8081/mcp",
            &[("blocks", "'localhost:8081' to mcpSettings.allowedAddresses")],
        ),
        (address, "http://10.0.0.7/mcp", &[("blocks", "'10.0.0.7:80'")]),
        (address, "http://a.railway.internal:8080/mcp", &[("blocks", "'a.railway.internal:8080'")]),
        (
            "    - 'forge-discovery-mcp:8080'",
            "    - 'forge-discovery-mcp:8080'\n  allowedDomains: [forge-spawn-mcp]",
            &[("forge-discovery: LibreChat blocks", "allowedDomains")],
        ),
        ("timeout: 900000", "", &[("gives up after 60s", "timeout: 900000")]),
        ("timeout: 900000", "timeout: 900", &[("gives up after 900ms", "milliseconds")]),
        (
            "timeout: 900000",
            "timeout: '900000'",
            &[("`timeout` is not a number", "without quotes")],
        ),
        ("'840'", "840", &[("X-Forge-Wait is not text", "quotes")]),
        ("'840'", "'14m'", &[("not a number", "'840'")]),
        (
            "X-Forge-User:",
            "X-Froge-User:",
            &[("no header X-Froge-User", "Write X-Forge-User"), no_user],
        ),
        ("LIBRECHAT_USER_ID", "LIBRECHAT_USERID", &[no_user]),
        ("_CONVERSATIONID", "_CONVERSATION_ID", &[("which conversation", "BODY_CONVERSATIONID")]),
        ("chatMenu: false", in_key, &[("another run's", "Remove `apiKey`")]),
        ("Bearer ${FORGE_API_KEY}", "Bearer s3cret", &[("Forge's key", "${FORGE_API_KEY}")]),
        (
            "Bearer ${FORGE_API_KEY}",
            "Bearer $FORGE_API_KEY",
            &[("Forge's key", "${FORGE_API_KEY}")],
        ),
        ("mcpServers:\n", "mcpservers:\n", &[("no entry", "deploy/librechat.yaml")]),
        ("      Authorization: 'Bearer ", "\tAuthorization: 's3cret", &[("line", "spaces")]),
    ];
    for (sound, faulty, expected) in cases {
        yaml_has(&url, &SHIPPED.replacen(sound, faulty, 1), expected).await;
    }
    let doctor = Doctor::on(&url).flag("--librechat-yaml", "missing.yaml");
    doctor.finds(&[("cannot read missing.yaml", "--librechat-yaml")]).await;
}
