//! `init`: writes the starter repo, which is embedded in the binary.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::print;

/// Each file's path in the repo, and its content.
const STARTER: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/starter.rs"));

#[derive(Debug, clap::Args)]
pub struct Init {
    /// The folder to write to. It is made if need be, and files that it has are kept
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Init {
    pub(super) fn run(self) -> Result<()> {
        let kept = write_starter_repo(&self.folder)?;
        for path in &kept {
            print(&format!("kept {path}"));
        }
        let (written, folder) = (STARTER.len() - kept.len(), std::path::absolute(&self.folder)?);
        print(&format!("Wrote {written} of {} files to {}.", STARTER.len(), folder.display()));
        print("To serve it, set FORGE_REPO to that folder, and FORGE_MODEL to a model.");
        Ok(())
    }
}

/// Returns the paths that were there already, and were left as they are.
pub fn write_starter_repo(folder: &Path) -> Result<Vec<&'static str>> {
    let mut kept = Vec::new();
    for &(name, content) in STARTER {
        let path = folder.join(name);
        if !create(&path, content).with_context(|| format!("cannot write {}", path.display()))? {
            kept.push(name);
        }
    }
    Ok(kept)
}

fn create(path: &Path, content: &[u8]) -> io::Result<bool> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut file = match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        file => file?,
    };
    // The next run would keep half a file.
    file.write_all(content).inspect_err(|_| drop(fs::remove_file(path)))?;
    Ok(true)
}
