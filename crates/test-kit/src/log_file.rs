//! A child's output, kept in a nameless file: it needs no reader, and vanishes with its owner.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::Command;

#[derive(Debug)]
pub(crate) struct LogFile(File);

impl LogFile {
    pub(crate) fn new() -> io::Result<Self> {
        tempfile::tempfile().map(Self)
    }

    /// Sends the command's stdout and stderr here, and returns the offset at which they begin.
    pub(crate) fn attach(&self, command: &mut Command) -> io::Result<u64> {
        command.stdout(self.0.try_clone()?).stderr(self.0.try_clone()?);
        Ok(self.0.metadata()?.len())
    }

    pub(crate) fn text_from(&self, offset: u64) -> String {
        String::from_utf8_lossy(&self.bytes_from(offset)).into_owned()
    }

    /// Moves `offset` past the lines that it returns. A line that is half written is left.
    pub(crate) fn lines_from(&self, offset: &mut u64) -> String {
        let bytes = self.bytes_from(*offset);
        let length = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        *offset += length as u64;
        String::from_utf8_lossy(&bytes[..length]).into_owned()
    }

    fn bytes_from(&self, offset: u64) -> Vec<u8> {
        let length = self.0.metadata().map_or(0, |file| file.len().saturating_sub(offset));
        let mut bytes = vec![0; length as usize];
        // The children write at the file's own position, so a read must not move it.
        match self.0.read_exact_at(&mut bytes, offset) {
            Ok(()) => bytes,
            Err(error) => format!("(the log cannot be read: {error})").into(),
        }
    }
}
