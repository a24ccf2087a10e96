//! Lists the files of the starter repo, for `init` to embed.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const STARTER: &str = "../../deploy/starter-repo";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={STARTER}");
    let mut entries = String::new();
    list("", &mut entries).map_err(|error| format!("cannot read {STARTER}: {error}"))?;
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("starter.rs"), format!("&[{entries}]"))?)
}

fn list(folder: &str, entries: &mut String) -> Result<(), Box<dyn Error>> {
    let mut children =
        fs::read_dir(Path::new(STARTER).join(folder))?.collect::<Result<Vec<_>, _>>()?;
    children.sort_by_key(fs::DirEntry::file_name);
    for child in children {
        let path = format!("{folder}{}", child.file_name().display());
        if child.file_type()?.is_dir() {
            list(&format!("{path}/"), entries)?;
        } else {
            let source = format!("/{STARTER}/{path}");
            let bytes =
                format!(r#"include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), {source:?}))"#);
            writeln!(entries, "({path:?}, {bytes}),")?;
        }
    }
    Ok(())
}
