//! Text files as people save them.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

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
        return Err(unreadable(path, "it is larger than the limit of 4 MiB of text"));
    }
    Ok(bytes)
}

/// `-` is standard input.
pub fn text(path: &Path) -> Result<String> {
    decode(bytes(path)?).map_err(|why| unreadable(path, why))
}

/// An argument, or for `@file` that file's text.
pub fn inline_or_file(argument: &str) -> Result<String> {
    argument.strip_prefix('@').map_or_else(|| Ok(argument.to_owned()), |path| text(Path::new(path)))
}

/// UTF-8 or UTF-16, with or without a byte-order mark. Other encodings cannot be told apart, so they are refused.
fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let text =
            String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok().filter(|_| rest.is_empty());
        text.filter(|text| !text.contains('\0')).ok_or("it is not valid UTF-16; save it as UTF-8".to_owned())
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [_, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, _, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
            format!("line {line} is not valid UTF-8; save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').to_owned())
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
