//! Replaces `<!-- include: path -->` by the body of that file.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::paths::{self, PathError};
use crate::text::markdown;
use crate::{Document, MAX_FILE_BYTES, Snapshot, Warning, fold};

const MAX_DEPTH: usize = 10;

/// A body with its includes resolved.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Expansion {
    pub text: String,
    /// The path of each file that was included, at any depth. One that was reached through a
    /// symlink is here under its real path too.
    pub included: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot include {}: {fault}", .chain.join(" -> "))]
pub struct IncludeError {
    /// From the document that was expanded to the path at fault.
    pub chain: Vec<String>,
    /// The line, in the document that was expanded, of the directive that starts the chain.
    pub line: usize,
    pub fault: IncludeFault,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum IncludeFault {
    #[error("the includes form a cycle")]
    Cycle,
    #[error("the file is missing or git-ignored; paths start at the repo's root")]
    Missing,
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("{0}")]
    Unreadable(Warning),
    #[error("includes nest more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("the text and what it includes come to more than 2 MiB")]
    TooLarge,
}

impl Snapshot {
    /// A document's body, with each directive outside code replaced by the body that it names.
    pub fn expand(&self, document: &Document) -> Result<Expansion, IncludeError> {
        let mut expander = Expander {
            snapshot: self,
            expansion: Expansion::default(),
            chain: vec![document.path().to_owned()],
            bytes_read: document.body().len(),
        };
        match expander.append(document.body()) {
            Ok(()) => Ok(expander.expansion),
            Err((offset, fault)) => {
                let offset = document.text().len() - document.body().len() + offset;
                let line = document.text()[..offset].matches('\n').count() + 1;
                Err(IncludeError { chain: expander.chain, line, fault })
            }
        }
    }

    /// Every path that these documents include, at any depth, even where an expansion would fail:
    /// the path of a missing file is among them.
    pub fn included_by<'a>(
        &self,
        documents: impl IntoIterator<Item = &'a Arc<Document>>,
    ) -> BTreeSet<String> {
        let mut unread: Vec<_> = documents.into_iter().cloned().collect();
        let mut included = BTreeSet::new();
        while let Some(document) = unread.pop() {
            for (_, path) in directives(document.body()) {
                if paths::normalize(path).is_ok_and(|path| included.insert(path)) {
                    unread.extend(self.includable(path).map(|(document, _)| document));
                }
            }
        }
        included
    }

    fn includable(&self, path: &str) -> Result<(Arc<Document>, &str), IncludeFault> {
        let path = paths::normalize(path)?;
        let Some(file) = self.file(&path) else {
            let path = fold(&path);
            let blocker = self.unread().iter().find(|warning| {
                let unread = fold(&warning.path);
                unread == path || paths::below(&unread, &path).is_some()
            });
            return Err(blocker.cloned().map_or(IncludeFault::Missing, IncludeFault::Unreadable));
        };
        let document = match file.content() {
            Some(content) => content.cloned().map_err(Warning::clone),
            None => {
                let on_disk = paths::resolve(&self.tree.on_disk, file.path())?.absolute;
                let document = Document::read(file.path(), &on_disk);
                document.map(Arc::new).map_err(|error| Warning::new(file.path(), error.to_string()))
            }
        };
        Ok((document.map_err(IncludeFault::Unreadable)?, file.real_path()))
    }
}

struct Expander<'a> {
    snapshot: &'a Snapshot,
    expansion: Expansion,
    /// Left as it stands when a fault occurs.
    chain: Vec<String>,
    /// Counts directives too, so that a million includes of an empty file also meet the limit.
    bytes_read: usize,
}

impl Expander<'_> {
    /// A fault comes with the offset of the directive that led to it.
    fn append(&mut self, body: &str) -> Result<(), (usize, IncludeFault)> {
        let mut copied = 0;
        for (range, path) in directives(body) {
            self.expansion.text.push_str(&body[copied..range.start]);
            self.include(path).map_err(|fault| (range.start, fault))?;
            copied = range.end;
        }
        self.expansion.text.push_str(&body[copied..]);
        Ok(())
    }

    fn include(&mut self, path: &str) -> Result<(), IncludeFault> {
        let depth = self.chain.len();
        self.chain.push(path.to_owned());
        let (document, real_path) = self.snapshot.includable(path)?;
        document.path().clone_into(&mut self.chain[depth]);
        self.bytes_read += document.body().len();
        if self.chain[..depth].contains(&self.chain[depth]) {
            return Err(IncludeFault::Cycle);
        } else if depth > MAX_DEPTH {
            return Err(IncludeFault::TooDeep);
        } else if self.bytes_read > MAX_FILE_BYTES {
            return Err(IncludeFault::TooLarge);
        }
        self.expansion.included.extend([document.path().to_owned(), real_path.to_owned()]);
        self.append(document.body().trim_matches('\n')).map_err(|(_, fault)| fault)?;
        self.chain.pop();
        Ok(())
    }
}

/// Where each directive stands, and the path that it names. Code, fenced or inline, has none.
fn directives(body: &str) -> Vec<(Range<usize>, &str)> {
    let mut directives = Vec::new();
    for (line_start, line) in markdown::prose_lines(body) {
        let (mut at, mut in_code) = (0, false);
        while let Some((before, rest)) = line[at..].split_once("<!--")
            && let Some((comment, after)) = rest.split_once("-->")
        {
            let backtick_runs = before.split(|c| c != '`').filter(|run| !run.is_empty()).count();
            in_code ^= backtick_runs % 2 == 1;
            let start = at + before.len();
            at = line.len() - after.len();
            if let Some(path) = markdown::included_path(comment)
                && !(in_code && after.contains('`'))
            {
                directives.push((line_start + start..line_start + at, path));
            }
        }
    }
    directives
}
