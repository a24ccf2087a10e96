//! A markdown file, read and split into frontmatter and body.

use std::fmt;
use std::io::{self, Read};
use std::path::Path;
use std::sync::OnceLock;

use serde::{Serialize, Serializer};

use crate::Frontmatter;

/// The largest file that is read.
pub const MAX_FILE_BYTES: usize = 2 * 1024 * 1024;

/// A markdown file. Its text has no byte-order mark, and its lines end in `\n`.
#[derive(Debug)]
pub struct Document {
    path: Box<str>,
    text: Box<str>,
    body_start: usize,
    /// Read on first use: it takes many times the memory of its text, and most is never asked for.
    frontmatter: OnceLock<Box<Frontmatter>>,
    misencoded: bool,
}

impl Document {
    /// Reads a file of any name as text. `path` is what it is called in the repo.
    pub fn read(path: &str, on_disk: &Path) -> io::Result<Self> {
        let file = std::fs::File::open(on_disk)?;
        let size = file.metadata()?.len();
        if size > MAX_FILE_BYTES as u64 {
            return Err(io::Error::other("it is larger than 2 MiB; split it"));
        }
        let mut bytes = Vec::with_capacity(size as usize + 1);
        file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes)?;
        let (text, _, misencoded) = encoding_rs::UTF_8.decode(&bytes);
        if text.contains('\0') {
            return Err(io::Error::other("it is not text; save it as UTF-8"));
        }
        Ok(Self { misencoded, ..Self::parse(path, &text) })
    }

    /// The document that a file with this text would be.
    pub fn parse(path: &str, text: &str) -> Self {
        let text: Box<str> = match text.contains('\r') {
            true => text.replace("\r\n", "\n").replace('\r', "\n").into(),
            false => text.into(),
        };
        let body_start = text.len() - Frontmatter::skip(&text).len();
        Self {
            path: path.into(),
            text,
            body_start,
            frontmatter: OnceLock::new(),
            misencoded: false,
        }
    }

    /// Relative to the repo's root, with `/` between folders.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The whole file.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// What follows the frontmatter.
    pub fn body(&self) -> &str {
        &self.text[self.body_start..]
    }

    pub fn frontmatter(&self) -> &Frontmatter {
        self.frontmatter.get_or_init(|| Box::new(Frontmatter::parse(&self.text).0))
    }

    /// What could be only partly read: the frontmatter's problems, and bytes that are not UTF-8.
    pub fn warnings(&self) -> Vec<Warning> {
        let warning =
            |line, cause: &str| Warning { line: Some(line), ..Warning::new(&self.path, cause) };
        let problems = self.frontmatter().problems().iter();
        let mut warnings: Vec<_> = problems.map(|it| warning(it.line, &it.cause)).collect();
        if self.misencoded
            && let Some(index) = self.text.lines().position(|line| line.contains('\u{fffd}'))
        {
            warnings.push(warning(index + 1, "some characters are lost; save the file as UTF-8"));
        }
        warnings
    }
}

impl PartialEq for Document {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, &self.text, self.misencoded) == (&other.path, &other.text, other.misencoded)
    }
}

/// A file or folder that could not be read, wholly or in part. It shows as `path:line: cause`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Warning {
    /// Empty if the warning is about the repo as a whole.
    pub path: String,
    pub line: Option<usize>,
    pub cause: String,
}

impl Warning {
    pub fn new(path: &str, cause: impl Into<String>) -> Self {
        Self { path: path.to_owned(), line: None, cause: cause.into() }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.path.as_str(), self.line) {
            ("", _) => f.write_str(&self.cause),
            (path, None) => write!(f, "{path}: {}", self.cause),
            (path, Some(line)) => write!(f, "{path}:{line}: {}", self.cause),
        }
    }
}

impl Serialize for Warning {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
