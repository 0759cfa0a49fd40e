//! Reads statements from a terminal, with editing and a history.

use std::path::PathBuf;

use deltasplit_common::{FailAs, FailureKind, RELEASE, Result};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::exit::say;

const HISTORY_FILE: &str = ".deltasplit_history";

pub struct Shell {
    editor: DefaultEditor,
    history: Option<PathBuf>,
}

impl Shell {
    pub fn open() -> Result<Self> {
        let (mut editor, history) = (
            DefaultEditor::new().fail_as(FailureKind::Internal)?,
            std::env::home_dir().map(|home| home.join(HISTORY_FILE)),
        );
        // The shell is as useful without a history.
        history.iter().for_each(|file| _ = editor.load_history(file));
        say(format_args!("deltasplit {RELEASE}. End a statement with ; and leave with Ctrl-D."));
        Ok(Self { editor, history })
    }

    /// Reads lines up to one that ends a statement. Nothing once the user has left.
    pub fn read(&mut self) -> Result<Option<Vec<String>>> {
        let mut text = String::new();
        loop {
            match self.editor.readline(if text.is_empty() { "sql> " } else { "...> " }) {
                Ok(line) if text.is_empty() && ["exit", "quit"].contains(&line.trim().trim_end_matches(';')) => {
                    return Ok(None);
                }
                Ok(line) => text += &(line + "\n"),
                Err(ReadlineError::Interrupted) => text.clear(),
                Err(ReadlineError::Eof) => return Ok(None),
                Err(error) => return Err(error).fail_as(FailureKind::Internal),
            }
            // Text that cannot be divided has an open quote or comment, which a later line may close.
            match deltasplit_sql::statements(&text) {
                Ok((statements, true)) if statements.is_empty() => text.clear(),
                Ok((statements, true)) => {
                    _ = self.editor.add_history_entry(text.trim_end());
                    self.history.iter().for_each(|file| _ = self.editor.append_history(file));
                    return Ok(Some(statements));
                }
                _ => {}
            }
        }
    }
}
