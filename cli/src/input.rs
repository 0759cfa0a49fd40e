//! The files that a command is given to read.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use deltasplit_common::text_file::decode;
use deltasplit_common::{Error, Result};
use deltasplit_proto::DeltaSplit;

/// Above every limit on what the text may be, also in UTF-16.
const MAX_TEXT_BYTES: u64 = 16 << 20;

fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(std::io::stdin().lock()));
    }
    Ok(Box::new(BufReader::new(std::fs::File::open(path).map_err(|error| unreadable(path, error))?)))
}

fn unreadable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::request(format_args!("cannot read {}: {why}", path.display()))
}

pub fn bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, error))?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(unreadable(path, "it is larger than the limit of 16 MiB"));
    }
    Ok(bytes)
}

/// `-` is standard input.
pub fn text(path: &Path) -> Result<String> {
    decode(bytes(path)?).map_err(|why| unreadable(path, why))
}

/// An argument, or for `@file` that file's text.
pub fn inline_or_file(argument: &str) -> Result<String> {
    let Some(name) = argument.strip_prefix('@') else { return Ok(argument.to_owned()) };
    // No shell expands a tilde after the @.
    let in_home = name.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let text = text(&in_home.unwrap_or(name.into()))?;
    Ok(if text.contains('\n') { text } else { text.replace('\r', "\n") })
}

/// What `plan` printed. A state that repeats the one before is left out, as `Read.splits` allows.
pub fn splits(path: &Path) -> Result<Vec<DeltaSplit>> {
    let mut source = open(path)?;
    if !matches!(source.fill_buf().map_err(|error| unreadable(path, error))?, [b'{', 1..=255, ..]) {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes).map_err(|error| unreadable(path, error))?;
        source = Box::new(std::io::Cursor::new(decode(bytes).map_err(|why| unreadable(path, why))?));
    }
    let (mut splits, mut last_state) = (Vec::new(), None);
    for split in serde_json::Deserializer::from_reader(source).into_iter() {
        let wrong = |why: &dyn std::fmt::Display| {
            Error::request(format_args!("split {} is not as `deltasplit plan` prints them: {why}", splits.len() + 1))
        };
        let mut split: DeltaSplit = split.map_err(|error| wrong(&error))?;
        match &split.state {
            None => return Err(wrong(&"it has no state")),
            state if *state == last_state => split.state = None,
            state => last_state.clone_from(state),
        }
        splits.push(split);
    }
    if splits.is_empty() {
        return Err(Error::request(
            "there are no splits to read; `deltasplit plan` always prints at least one, so check that it succeeded",
        ));
    }
    Ok(splits)
}
