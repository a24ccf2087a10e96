//! `.env` in the current folder. A variable that is already set wins.

use anyhow::{Result, bail};

pub(crate) fn load() -> Result<()> {
    match dotenvy::from_path(".env") {
        Err(error) if error.not_found() => Ok(()),
        // The library's message would quote the line, which may hold a password.
        Err(dotenvy::Error::LineParse(faulty, _)) => {
            let file = std::fs::read_to_string(".env")?;
            let before = file.split(faulty.trim()).next().unwrap_or_default();
            bail!(
                "line {} of .env is not NAME=value. Put 'single quotes' around a value that holds \
                 a space, a quote, a backslash or a dollar sign",
                before.split('\n').count()
            )
        }
        Err(error) => bail!("cannot read .env: {error}"),
        Ok(()) => Ok(()),
    }
}
