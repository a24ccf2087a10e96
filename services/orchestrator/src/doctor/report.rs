//! Prints findings as they are made, under their topics.

use std::fmt::Display;

use crate::cli::{print, printable};

#[derive(Default)]
pub(super) struct Report {
    /// Printed with the first finding, so that a topic with none stays out.
    heading: Option<&'static str>,
    faults: usize,
}

impl Report {
    pub(super) fn topic(&mut self, heading: &'static str) {
        self.heading = Some(heading);
    }

    pub(super) fn ok(&mut self, finding: impl Display) {
        self.line("ok", finding);
    }

    /// Something worth knowing, with which Forge still works.
    pub(super) fn note(&mut self, finding: impl Display) {
        self.line("note", finding);
    }

    pub(super) fn fault(&mut self, finding: impl Display, cure: impl Display) {
        self.faults += 1;
        self.line("FAULT", finding);
        self.line("cure", cure);
    }

    /// Reports an error as a fault, and passes a success on.
    pub(super) fn unless_failed<T>(
        &mut self,
        result: Result<T, impl Display>,
        cure: &str,
    ) -> Option<T> {
        result.map_err(|error| self.fault(error, cure)).ok()
    }

    pub(super) fn faults(&self) -> usize {
        self.faults
    }

    fn line(&mut self, label: &str, text: impl Display) {
        if let Some(heading) = self.heading.take() {
            print(heading);
        }
        print(&format!("  {label:<5}  {}", printable(&text.to_string()).replace('\n', " ")));
    }
}

/// The cure for an error that names its setting and says what that must be.
pub(super) const MEND_SETTING: &str = "Correct that setting; docs/settings.md describes each.";
