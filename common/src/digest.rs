//! A hash of messages. Fingerprints and folder names are made of it, so it must never change.

use prost::Message;
use twox_hash::XxHash3_128;

#[derive(Default)]
pub struct Digest {
    hasher: XxHash3_128,
    buffer: Vec<u8>,
}

impl Digest {
    pub fn add(&mut self, message: &impl Message) -> &mut Self {
        self.buffer.clear();
        message.encode_length_delimited(&mut self.buffer).expect("a Vec has room");
        self.hasher.write(&self.buffer);
        self
    }

    pub fn finish(&self) -> String {
        format!("{:032x}", self.hasher.finish_128())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_is_the_same_in_every_release() {
        assert_eq!(
            super::Digest::default().add(&"job".to_owned()).add(&7u64).finish(),
            "c9e977f4f3ce514d591916f7e8ccf216"
        );
    }
}
