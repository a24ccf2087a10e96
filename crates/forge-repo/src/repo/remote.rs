//! A git URL, with its credentials held apart so that nothing shows them.

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;
use url::Url;

/// Answers git from the environment, which, unlike a command line, other users cannot list.
const CREDENTIAL_HELPER: &str = r#"!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$FORGE_GIT_USERNAME" "$FORGE_GIT_PASSWORD"; }; f"#;

pub(super) struct Remote {
    /// Holds no secret.
    pub(super) url: String,
    login: Option<Login>,
}

struct Login {
    origin: String,
    username: SecretString,
    password: SecretString,
}

impl Remote {
    /// `None` if the location is a folder. The error never repeats the location.
    pub(super) fn parse(location: &str) -> Result<Option<Self>, String> {
        if !location.contains("://") {
            let is_scp = location.split_once(':').is_some_and(|(host, path)| {
                host.contains('@') && !host.contains('/') && !path.contains('@')
            });
            let is_bare =
                location.trim_end_matches('/').ends_with(".git") && !location.contains('@');
            return Ok((is_scp || is_bare).then(|| Self { url: location.to_owned(), login: None }));
        }
        let malformed = "FORGE_REPO is not a git URL such as https://user:token@host/repo.git; \
                         in a token, write / as %2F, ? as %3F and # as %23";
        let mut url = Url::parse(location).map_err(|_| malformed)?;
        let is_http = http_kit::is_http(&url);
        if url.query().is_some() || url.fragment().is_some() || is_http && url.path().contains('@')
        {
            return Err(malformed.into());
        }
        let secret =
            |text: &str| SecretString::from(&*percent_decode_str(text).decode_utf8_lossy());
        let has_login = is_http && (!url.username().is_empty() || url.password().is_some());
        let login = has_login.then(|| Login {
            origin: url.origin().ascii_serialization(),
            username: secret(url.username()),
            password: secret(url.password().unwrap_or_default()),
        });
        // These fail only for a URL that cannot hold credentials. SSH needs its user name.
        url.set_password(None).ok();
        if !url.scheme().contains("ssh") {
            url.set_username("").ok();
        }
        Ok(Some(Self { url: url.into(), login }))
    }

    /// Gives a git command the login, for this host alone. Call it before adding the subcommand.
    pub(super) fn authorize(&self, git: &mut Command) {
        let Some(login) = &self.login else { return };
        // The empty helper turns off the user's own, which might store the token.
        git.args(["-c", "credential.helper=", "-c"])
            .arg(format!("credential.{}.helper={CREDENTIAL_HELPER}", login.origin))
            .env("FORGE_GIT_USERNAME", login.username.expose_secret())
            .env("FORGE_GIT_PASSWORD", login.password.expose_secret());
    }

    /// Takes the token out of what git or the server said. Without a password, the user name is it.
    pub(super) fn redact(&self, text: &str) -> String {
        let secrets = self.login.iter().flat_map(|login| [&login.password, &login.username]);
        match secrets.map(ExposeSecret::expose_secret).find(|secret| !secret.is_empty()) {
            Some(token) => text.replace(token, "***"),
            None => text.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(location: &str) -> Result<Option<String>, String> {
        Remote::parse(location).map(|remote| remote.map(|remote| remote.url))
    }

    #[test]
    fn the_url_that_git_sees_has_no_token() {
        for (location, expected) in [
            ("https://me:s3cret@example.com/a.git", "https://example.com/a.git"),
            ("https://s3cret@example.com/a", "https://example.com/a"),
            ("htps://s3cret@example.com/a", "htps://example.com/a"),
            ("ssh://git:s3cret@example.com/a", "ssh://git@example.com/a"),
            ("git@example.com:a/b", "git@example.com:a/b"),
            ("/srv/notes.git", "/srv/notes.git"),
        ] {
            assert_eq!(url(location), Ok(Some(expected.into())));
        }
        assert_eq!(url("./notes"), Ok(None));
    }

    #[test]
    fn a_token_that_breaks_the_url_is_not_repeated() {
        for token in ["me:s3cret/x", "s3cret/x", "s3cret#x", "s3cret?x"] {
            let error = url(&format!("https://{token}@example.com/a")).unwrap_err();
            assert!(!error.contains("s3cret"), "{error}");
        }
    }
}
