//! The include directive.

use forge_repo::{Document, Expansion, IncludeError, IncludeFault};

use crate::fixture::Folder;

async fn expand(folder: &Folder, text: &str) -> Result<Expansion, IncludeError> {
    folder.open().await.snapshot().expand(&Document::parse("bot.md", text))
}

#[tokio::test]
async fn a_directive_becomes_the_body_of_its_file() {
    let folder = Folder::with(&[
        ("Shared/Env.md", "---\r\ntitle: x\r\n---\r\n\r\nEnv <!--include:list.txt-->\r\n"),
        ("list.txt", "a, b\n"),
    ]);
    folder.link("alias.md", "Shared/Env.md");
    let text = "---\nhandle: x\n---\n<!-- include: ./shared\\env.md -->\n<!-- note -->\n  <!-- Include: \"alias.md\" -->!";
    let expansion = expand(&folder, text).await.unwrap();
    assert_eq!(expansion.text, "Env a, b\n<!-- note -->\n  Env a, b!");
    assert_eq!(Vec::from_iter(expansion.included), ["Shared/Env.md", "alias.md", "list.txt"]);
}

#[tokio::test]
async fn code_is_left_alone() {
    let folder = Folder::with(&[("a.md", "A")]);
    for code in [
        "```md\n<!-- include: no.md -->\n```",
        "<example>\n~~~\n```\n<!-- include: no.md -->\n~~~\n</example>",
        "````\n```\n<!-- include: no.md -->\n```\n````",
        "- ```\n  <!-- include: no.md -->\n  ```",
        "Write `<!-- include: no.md -->` there.",
    ] {
        let expansion = expand(&folder, &format!("{code}\n`x` <!-- include: a.md --> `y`")).await;
        assert_eq!(expansion.unwrap().text, format!("{code}\n`x` A `y`"));
    }
}

#[tokio::test]
async fn a_fault_shows_its_chain() {
    let folder = Folder::with(&[
        ("../secret.md", "Secret."),
        (".gitignore", ".env"),
        (".env", "Secret."),
        ("a.md", "<!-- include: b.md -->"),
        ("b.md", "<!-- include: A.md -->"),
        ("c.md", "<!-- include: gone.md -->"),
    ]);
    folder.link("out.md", "../secret.md");
    for (path, expected) in [
        ("a.md", "bot.md -> a.md -> b.md -> a.md: the includes form a cycle"),
        ("c.md", "bot.md -> c.md -> gone.md: the file is missing"),
        (".env", "missing or git-ignored"),
        ("../secret.md", "is outside the repo"),
        ("/etc/hostname", "is outside the repo"),
        ("out.md", "leads outside the repo"),
        (".git/config", "inside .git"),
    ] {
        let error = expand(&folder, &format!("---\na: 1\n---\n<!-- include: {path} -->"))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(error.line, 4);
    }
}

#[tokio::test]
async fn depth_and_size_are_limited() {
    let folder = Folder::with(&[("11.md", "End"), ("wide-9.md", "")]);
    for level in 1..11 {
        folder.write(format!("{level}.md"), format!("<!-- include: {}.md -->", level + 1));
    }
    for level in 1..9 {
        let directive = format!("<!-- include: wide-{}.md -->", level + 1);
        folder.write(format!("wide-{level}.md"), directive.repeat(50));
    }
    assert_eq!(expand(&folder, "<!-- include: 2.md -->").await.unwrap().text, "End");
    let fault = async |text| expand(&folder, text).await.unwrap_err().fault;
    assert_eq!(fault("<!-- include: 1.md -->").await, IncludeFault::TooDeep);
    assert_eq!(fault("<!-- include: wide-1.md -->").await, IncludeFault::TooLarge);
}
