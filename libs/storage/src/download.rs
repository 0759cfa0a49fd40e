//! Reads an object from its start to its end, on a blocking thread.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use deltasplit_common::{FailureKind, Result};
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::ObjectStoreExt;
use tokio::runtime::Handle;

use crate::stores::Object;

struct Download {
    object: Object,
    pieces: BoxStream<'static, object_store::Result<Bytes>>,
    piece: Bytes,
}

/// An object whose name ends in `.gz` is decompressed. An error of ours is the source of the one that a read gives.
pub fn download(object: &Object) -> Result<Box<dyn Read + Send>> {
    let reply = Handle::current().block_on(object.store.get(&object.path));
    let pieces = reply.map_err(|error| object.failure(error, FailureKind::Table))?.into_stream().fuse().boxed();
    let bytes = Download { object: object.clone(), pieces, piece: Bytes::new() };
    Ok(if object.path.extension() == Some("gz") {
        Box::new(flate2::read::MultiGzDecoder::new(bytes))
    } else {
        Box::new(bytes)
    })
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty()
            && let Some(piece) = Handle::current().block_on(self.pieces.next())
        {
            self.piece = piece.map_err(|error| io::Error::other(self.object.failure(error, FailureKind::Table)))?;
        }
        (&mut self.piece).reader().read(buffer)
    }
}
