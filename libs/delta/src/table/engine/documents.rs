//! Splits a commit file into its JSON documents, going forward or backward.
//!
//! Of two actions on one thing, Spark takes the later. A replay goes from the newest commit to the oldest and takes the
//! first that it meets, so it must read each commit from its end.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const READ_BYTES: usize = 64 << 10;

pub trait Input: Read + Seek + Send {}

impl<T: Read + Seek + Send> Input for T {}

pub enum Documents {
    Forward(BufReader<Box<dyn Input>>),
    /// `held` is what has been read and not yet given, and starts `unread` bytes into the file.
    Backward {
        input: Box<dyn Input>,
        unread: u64,
        held: Vec<u8>,
    },
}

impl Documents {
    pub fn forward(input: Box<dyn Input>) -> io::Result<Self> {
        let mut input = BufReader::with_capacity(READ_BYTES, input);
        if input.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
            input.consume(BYTE_ORDER_MARK.len());
        }
        Ok(Self::Forward(input))
    }

    pub fn backward(mut input: Box<dyn Input>) -> io::Result<Self> {
        Ok(Self::Backward { unread: input.seek(SeekFrom::End(0))?, input, held: Vec::new() })
    }

    /// Puts the next document into `document`, or leaves that empty at the end. Each line that starts with `{` begins a
    /// document.
    pub fn next(&mut self, document: &mut Vec<u8>) -> io::Result<()> {
        document.clear();
        match self {
            Self::Forward(input) => {
                while input.read_until(b'\n', document)? > 0 && !input.fill_buf()?.starts_with(b"{") {}
            }
            Self::Backward { input, unread, held } => loop {
                let mut line_ends = memchr::memrchr2_iter(b'\n', b'\r', held);
                if let Some(start) = line_ends.find(|end| held.get(end + 1) == Some(&b'{')).map(|end| end + 1) {
                    document.extend_from_slice(&held[start..]);
                    held.truncate(start);
                    break;
                } else if *unread == 0 {
                    document.extend_from_slice(held.strip_prefix(BYTE_ORDER_MARK).unwrap_or(held));
                    held.clear();
                    break;
                }
                // Reading twice as much each time keeps the cost of a very long line linear.
                let mut earlier = vec![0; (*unread).min(READ_BYTES.max(held.len()) as u64) as usize];
                *unread -= earlier.len() as u64;
                input.seek(SeekFrom::Start(*unread))?;
                input.read_exact(&mut earlier)?;
                earlier.extend_from_slice(held);
                *held = earlier;
            },
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_directions_give_the_same_documents() {
        let long = format!("{{\"a\":\"{}\"}}\r\n", "x".repeat(3 * READ_BYTES));
        let written = ["{}\n", &long, "{\n  \"b\": {\n  }\n}\n\n", "{}"];
        let all = |open: fn(Box<dyn Input>) -> io::Result<Documents>| {
            let mut documents = open(Box::new(io::Cursor::new(format!("\u{feff}{}", written.concat())))).unwrap();
            let next = || {
                let mut document = Vec::new();
                documents.next(&mut document).unwrap();
                String::from_utf8(document).ok().filter(|text| !text.is_empty())
            };
            std::iter::from_fn(next).collect::<Vec<_>>()
        };
        assert_eq!(all(Documents::forward), written);
        assert!(all(Documents::backward).iter().rev().eq(written));
    }
}
