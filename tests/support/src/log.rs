use std::fs::File;
use std::io::{self, Read, Seek};
use std::thread;

/// A process's output, whose end is printed if a panic drops it, so that a failed test shows its cause.
#[derive(Debug)]
pub(crate) struct Log {
    file: File,
    title: String,
    lines_shown: usize,
}

impl Log {
    /// `file` must be open for reading too.
    pub(crate) fn new(file: File, title: String, lines_shown: usize) -> Self {
        Self { file, title, lines_shown }
    }

    /// For the process to write to.
    pub(crate) fn writer(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// The last lines, under the title.
    pub(crate) fn tail(&self) -> String {
        let (mut file, mut bytes) = (&self.file, Vec::new());
        if let Err(error) = file.rewind().and_then(|()| file.read_to_end(&mut bytes)) {
            return format!("--- {}: {error}", self.title);
        }
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().collect();
        format!("--- {}\n{}", self.title, lines[lines.len().saturating_sub(self.lines_shown)..].join("\n"))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.tail());
        }
    }
}
