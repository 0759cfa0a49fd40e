//! gRPC streams of rows, sent and received without copying the rows.
//!
//! tonic copies every message on its way out and on its way in, which was a quarter of a cluster's
//! time for a stream. The calls stay tonic's, and the bytes stay gRPC's: only the reply's body is ours.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::{Buf, BufMut, Bytes};
use bytes_utils::SegmentedBuf;
use deltasplit_proto::stream_event::Event;
use deltasplit_proto::{Chunk, StreamEvent};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use tonic::body::Body;
use tonic::codegen::http;
use tonic::{Code, Response, Status, Streaming};
use tower::ServiceExt;
use tower::util::BoxCloneService;

use crate::connection::{Connection, MAX_ROWS_MESSAGE_BYTES, check_rows_fit};

/// The length of gRPC's message prefix: a byte that says whether it is compressed, and four for its length.
const HEADER_BYTES: usize = 5;

pub type Messages<T> = BoxStream<'static, Result<T, Status>>;
pub type BypassConnection = BoxCloneService<http::Request<Body>, http::Response<Body>, tonic::transport::Error>;
type Segments = SegmentedBuf<Bytes>;

/// A message that carries rows as pieces of bytes. The boundaries between the pieces mean nothing.
pub trait RowsMessage: Message + Default + 'static {
    /// The number of the message's only field, if `data` is inside that.
    const OUTER_FIELD: Option<u32>;
    const DATA_FIELD: u32;

    fn data(&mut self) -> Option<&mut Vec<Bytes>>;
}

impl RowsMessage for Chunk {
    const OUTER_FIELD: Option<u32> = None;
    const DATA_FIELD: u32 = 1;

    fn data(&mut self) -> Option<&mut Vec<Bytes>> {
        Some(&mut self.data)
    }
}

impl RowsMessage for StreamEvent {
    const OUTER_FIELD: Option<u32> = Some(2);
    const DATA_FIELD: u32 = 4;

    fn data(&mut self) -> Option<&mut Vec<Bytes>> {
        if let Some(Event::Rows(rows)) = &mut self.event { Some(&mut rows.data) } else { None }
    }
}

/// Carries an HTTP body past tonic, so that tonic neither encodes nor decodes it.
#[derive(Clone, Default)]
struct Bypass(Arc<Mutex<Option<Body>>>);

impl Bypass {
    fn swap(&self, body: Option<Body>) -> Option<Body> {
        std::mem::replace(&mut self.0.lock().expect("not poisoned"), body)
    }
}

/// Makes a streaming reply of `messages`. The server must map its responses through `with_own_body`.
pub fn send<T: RowsMessage>(messages: Messages<T>) -> Response<Messages<T>> {
    let mut response = Response::new(stream::empty().boxed());
    response.extensions_mut().insert(Bypass(Arc::new(Mutex::new(Some(body_of(messages))))));
    response
}

/// Replaces the body of a response that `send` made with the real one. Other responses are unchanged.
pub fn with_own_body(mut response: http::Response<Body>) -> http::Response<Body> {
    let own = response.extensions_mut().remove::<Bypass>().and_then(|bypass| bypass.swap(None));
    response.map(|body| own.unwrap_or(body))
}

/// Makes a streaming call, and decodes its replies without copying the rows. `call` must build a generated client on
/// the connection that it is given, and call it once.
pub async fn receive<T: RowsMessage, F>(
    connection: &Connection,
    call: impl FnOnce(BypassConnection) -> F,
) -> Result<Messages<T>, Status>
where
    F: Future<Output = Result<Response<Streaming<T>>, Status>>,
{
    let (bypass, connection) = (Bypass::default(), connection.clone());
    let taken = bypass.clone();
    let tapped = connection.map_response(move |response| {
        let mut response = response.map(Body::new);
        // Take the body only of a successful reply, and leave errors for tonic to decode.
        if response.status() == http::StatusCode::OK && !response.headers().contains_key(Status::GRPC_STATUS) {
            taken.swap(Some(std::mem::take(response.body_mut())));
        }
        response
    });
    let plain = call(BoxCloneService::new(tapped)).await?.into_inner();
    Ok(bypass.swap(None).map_or_else(|| plain.boxed(), messages_of))
}

fn body_of<T: RowsMessage>(messages: Messages<T>) -> Body {
    let frames = stream::unfold(Some(messages), |messages| async move {
        let mut messages = messages?;
        let status = match messages.next().await.map(|message| encode(message?)) {
            Some(Ok(pieces)) => return Some((pieces.into_iter().map(Frame::data).collect(), Some(messages))),
            Some(Err(status)) => status,
            None => Status::ok(""),
        };
        let mut trailers = http::HeaderMap::new();
        // If this fails, the client sees no status and takes the stream for broken.
        _ = status.add_header(&mut trailers);
        Some((vec![Frame::trailers(trailers)], None))
    });
    Body::new(StreamBody::new(frames.flat_map(stream::iter).map(Ok::<_, Infallible>)))
}

/// The key and the length that precede a protobuf field of `len` bytes.
fn field_head(field: u32, len: usize) -> Vec<u8> {
    let mut head = Vec::new();
    encode_key(field, WireType::LengthDelimited, &mut head);
    encode_varint(len as u64, &mut head);
    head
}

/// Skips the key and the length of `field`, and returns that length. Returns `None` if another field is next, or if it
/// is cut short.
fn enter_field(field: u32, bytes: &mut impl Buf) -> Option<usize> {
    (decode_key(bytes).ok()? == (field, WireType::LengthDelimited)).then_some(())?;
    decode_varint(bytes).ok()?.try_into().ok().filter(|len| *len <= bytes.remaining())
}

/// Encodes a gRPC message as pieces that share the rows' bytes. The rows come first, as one value.
fn encode<T: RowsMessage>(mut message: T) -> Result<Vec<Bytes>, Status> {
    let data = message.data().map(std::mem::take).unwrap_or_default();
    let (data_bytes, mut rest) = (data.iter().map(Bytes::len).sum::<usize>(), Bytes::from(message.encode_to_vec()));
    let mut keys = if data_bytes > 0 { field_head(T::DATA_FIELD, data_bytes) } else { Vec::new() };
    if let Some(outer) = T::OUTER_FIELD.filter(|_| data_bytes > 0) {
        let others = enter_field(outer, &mut rest).expect("the message has that one field");
        keys.splice(..0, field_head(outer, keys.len() + data_bytes + others));
    }
    let len = keys.len() + data_bytes + rest.len();
    check_rows_fit(len)?;
    let mut head = vec![0];
    head.put_u32(len as u32);
    head.extend(keys);
    Ok([head.into()].into_iter().chain(data).chain([rest]).filter(|piece: &Bytes| !piece.is_empty()).collect())
}

fn messages_of<T: RowsMessage>(body: Body) -> Messages<T> {
    let messages = stream::try_unfold((body, Segments::new()), |(mut body, mut held)| async move {
        let cut_short = || Status::internal("the stream ended inside a message");
        if !fill(&mut body, &mut held, HEADER_BYTES).await? {
            return if held.has_remaining() { Err(cut_short()) } else { Ok(None) };
        }
        let (is_compressed, len) = (held.get_u8() != 0, held.get_u32() as usize);
        if is_compressed || len > MAX_ROWS_MESSAGE_BYTES {
            return Err(Status::internal("the reply is not plain gRPC"));
        }
        if !fill(&mut body, &mut held, len).await? {
            return Err(cut_short());
        }
        let message = decode(take(&mut held, len).into()).map_err(|error| Status::internal(error.to_string()))?;
        Ok(Some((message, (body, held))))
    });
    messages.into_stream().boxed()
}

/// Reads from `body` until `held` has `len` bytes. Returns false if the stream ends successfully before that.
async fn fill(body: &mut Body, held: &mut Segments, len: usize) -> Result<bool, Status> {
    while held.remaining() < len {
        let no_status = || Status::unknown("the stream ended without a status");
        match body.frame().await.ok_or_else(no_status)??.into_data() {
            Ok(data) => held.push(data),
            Err(last) => {
                let status = last.trailers_ref().and_then(Status::from_header_map).ok_or_else(no_status)?;
                return if status.code() == Code::Ok { Ok(false) } else { Err(status) };
            }
        }
    }
    Ok(true)
}

fn take(segments: &mut Segments, mut len: usize) -> Vec<Bytes> {
    let mut pieces = Vec::new();
    while len > 0 {
        let step = segments.chunk().len().min(len);
        pieces.push(segments.copy_to_bytes(step));
        len -= step;
    }
    pieces
}

/// Decodes a message without copying its rows if it is laid out as `encode` does it, and otherwise with a copy.
fn decode<T: RowsMessage>(whole: Segments) -> Result<T, prost::DecodeError> {
    let in_place = |mut rest: Segments| {
        if let Some(outer) = T::OUTER_FIELD {
            enter_field(outer, &mut rest).filter(|len| *len == rest.remaining())?;
        }
        let len = enter_field(T::DATA_FIELD, &mut rest)?;
        let data = take(&mut rest, len);
        let head = T::OUTER_FIELD.map(|outer| field_head(outer, rest.remaining())).unwrap_or_default();
        let mut message = T::decode(head.as_slice().chain(rest)).ok()?;
        message.data()?.splice(..0, data);
        Some(message)
    };
    in_place(whole.clone()).map_or_else(|| T::decode(whole), Ok)
}

#[cfg(test)]
mod tests {
    use deltasplit_proto::Rows;
    use futures::executor::block_on;
    use rand::prelude::*;

    use super::*;

    fn joined<T: RowsMessage>(mut message: T) -> (Vec<u8>, T) {
        (message.data().map(std::mem::take).unwrap_or_default().concat(), message)
    }

    /// A body that brings `bytes` in frames of any size.
    fn body(mut bytes: Bytes, status: Option<Status>, random: &mut StdRng) -> Body {
        let mut frames = Vec::new();
        while !bytes.is_empty() {
            frames.push(Frame::data(bytes.split_to(random.random_range(0..40).min(bytes.len()))));
        }
        frames.extend(status.map(|status| Frame::trailers(status.into_http::<()>().into_parts().0.headers)));
        Body::new(StreamBody::new(stream::iter(frames).map(Ok::<_, Infallible>)))
    }

    fn agrees_with_prost<T: RowsMessage + Clone + PartialEq + std::fmt::Debug>(message: T, random: &mut StdRng) {
        let ours = Bytes::from(encode(message.clone()).unwrap().concat());
        let expected = joined(message.clone());
        assert_eq!(joined(T::decode(&ours[HEADER_BYTES..]).unwrap()), expected);
        // Some decoders do not merge a field that comes twice.
        let mut fields = ours.slice(HEADER_BYTES..);
        let outer_bytes = T::OUTER_FIELD.and_then(|outer| enter_field(outer, &mut fields));
        assert!(outer_bytes.is_none_or(|len| len == fields.len()));
        let theirs = [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat();
        let both = body([&ours[..], &theirs].concat().into(), Some(Status::ok("")), random);
        let found: Vec<_> = block_on(messages_of::<T>(both).map_ok(joined).try_collect()).unwrap();
        assert_eq!(found, [expected.clone(), expected]);

        let cut = ours.slice(..random.random_range(1..ours.len()));
        for broken in [body(cut, Some(Status::ok("")), random), body(ours, None, random)] {
            assert!(block_on(messages_of::<T>(broken).try_collect::<Vec<_>>()).is_err());
        }
    }

    #[test]
    fn messages_are_those_of_prost() {
        let random = &mut StdRng::seed_from_u64(1);
        for _ in 0..1000 {
            let piece = |random: &mut StdRng| (0..random.random_range(0..100)).map(|_| random.random::<u8>()).collect();
            let data: Vec<Bytes> = (0..random.random_range(0..4)).map(|_| piece(random)).collect();
            let rows = random.random_range(0..2);
            agrees_with_prost(Chunk { data: data.clone(), rows, ..Chunk::default() }, random);
            let event = match random.random_range(0..5) {
                0 => Event::Status(Box::default()),
                split => Event::Rows(Rows { split: split - 1, rows, data, ..Rows::default() }),
            };
            agrees_with_prost(StreamEvent { event: Some(event) }, random);
        }
    }

    #[test]
    fn a_row_over_the_limit_fails_the_stream_after_the_rows_before_it() {
        let mebibyte = Bytes::from(vec![0; 1 << 20]);
        let chunks = [2047, 2048].map(|count| Ok(Chunk { data: vec![mebibyte.clone(); count], ..Chunk::default() }));
        let found: Vec<_> = block_on(messages_of::<Chunk>(body_of(stream::iter(chunks).boxed())).collect());
        let [Ok(fits), Err(refusal)] = &found[..] else { panic!("one chunk and an error were due") };
        assert_eq!(fits.data.iter().map(Bytes::len).sum::<usize>(), 2047 << 20);
        assert!(refusal.message().contains("2 GiB"));
    }
}
