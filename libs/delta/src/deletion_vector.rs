//! Deletion vectors: finding one, checking it, decoding the positions of the rows that it lists, and encoding one.

use bytes::Bytes;
use deltasplit_common::panics::catch_damage;
use deltasplit_common::{Error, Result};
use deltasplit_formats::read::{DeletedRows, storage_error};
use deltasplit_proto::{DeletionVector, ScanFile};
use deltasplit_storage::{self as storage, Storage};
use object_store::ObjectStoreExt;
use roaring::RoaringTreemap;
use url::Url;

use crate::table::actions::Vector;

const MAGIC: u32 = 1_681_511_377;
const ENCODED_UUID_LEN: usize = 20;

/// The rows of `file` that are not to be read: those that are deleted, and those outside its `only_rows`. Returns
/// `None` if it has neither vector.
pub async fn hidden_rows(storage: &Storage, root: &Url, file: &ScanFile) -> Result<Option<DeletedRows>> {
    let deleted = match &file.deletion_vector {
        Some(vector) => Some(load(storage, root, vector).await?),
        None => None,
    };
    let Some(only) = &file.only_rows else { return Ok(deleted.map(DeletedRows::listed)) };
    Ok(Some(DeletedRows::all_but(load(storage, root, only).await? - deleted.unwrap_or_default())))
}

/// The file that holds the vector, as a URI that may be relative to the table. Nothing if it is inline.
pub fn file_of(vector: &Vector) -> Result<Option<String>> {
    match vector.storage_type.as_str() {
        "u" => relative_path(&vector.path_or_inline_dv).map(Some),
        "i" => Ok(None),
        _ => Ok(Some(vector.path_or_inline_dv.clone())),
    }
}

fn encode(rows: &RoaringTreemap) -> Vec<u8> {
    [&MAGIC.to_le_bytes()[..], &deltasplit_common::positions::encode(rows)].concat()
}

/// A vector that holds its rows itself.
pub fn inline_of(rows: &RoaringTreemap) -> Vector {
    let mut data = encode(rows);
    let size_in_bytes = data.len() as u64;
    data.resize(data.len().next_multiple_of(4), 0);
    let (storage_type, path_or_inline_dv) = ("i".to_owned(), z85::encode(&data));
    Vector { storage_type, path_or_inline_dv, offset: None, size_in_bytes, cardinality: rows.len() }
}

/// A new file of vectors, for the table's own folder.
pub struct VectorFile {
    id: uuid::Uuid,
    pub bytes: Vec<u8>,
}

impl Default for VectorFile {
    fn default() -> Self {
        Self { id: uuid::Uuid::new_v4(), bytes: vec![1] }
    }
}

impl VectorFile {
    pub fn name(&self) -> String {
        format!("deletion_vector_{}.bin", self.id)
    }

    pub fn add(&mut self, rows: &RoaringTreemap) -> Vector {
        let (data, offset) = (encode(rows), Some(self.bytes.len() as u64));
        self.bytes
            .extend([&(data.len() as u32).to_be_bytes()[..], &data, &crc32fast::hash(&data).to_be_bytes()].concat());
        let (storage_type, path_or_inline_dv) = ("u".to_owned(), z85::encode(self.id.as_bytes()));
        Vector { storage_type, path_or_inline_dv, offset, size_in_bytes: data.len() as u64, cardinality: rows.len() }
    }
}

pub async fn load(storage: &Storage, root: &Url, vector: &DeletionVector) -> Result<RoaringTreemap> {
    let url = match vector.storage_type.as_str() {
        "i" => return inline(vector).map_err(|error| error.context("its inline deletion vector")),
        "p" => storage::resolve(root, &vector.path_or_inline)?,
        "u" => storage::resolve(root, &relative_path(&vector.path_or_inline)?)?,
        other => return Err(Error::table(format_args!("its deletion vector has the unknown storage type {other:?}"))),
    };
    let stored = async { decode(&read_stored(storage, &url, vector).await?, vector) };
    stored.await.map_err(|error| error.context(format_args!("its deletion vector {}", storage::display(&url))))
}

fn inline(vector: &DeletionVector) -> Result<RoaringTreemap> {
    let padded = z85::decode(&vector.path_or_inline).map_err(|_| damaged("encoding"))?;
    decode(padded.get(..vector.size_bytes as usize).ok_or_else(|| damaged("size"))?, vector)
}

fn decode(data: &[u8], vector: &DeletionVector) -> Result<RoaringTreemap> {
    let bitmap = data.strip_prefix(&MAGIC.to_le_bytes()).ok_or_else(|| damaged("magic number"))?;
    let rows = catch_damage(|| RoaringTreemap::deserialize_from(bitmap))?.map_err(|_| damaged("bitmap"))?;
    if rows.len() == vector.cardinality { Ok(rows) } else { Err(damaged("row count")) }
}

fn relative_path(encoded: &str) -> Result<String> {
    let parts = encoded.len().checked_sub(ENCODED_UUID_LEN).and_then(|at| encoded.split_at_checked(at));
    let decoded =
        parts.and_then(|(prefix, uuid)| Some((prefix, uuid::Uuid::from_slice(&z85::decode(uuid).ok()?).ok()?)));
    let (prefix, uuid) = decoded.ok_or_else(|| damaged("name").context("its deletion vector"))?;
    // The prefix is a plain name but the result is read as a URI, so `%` must be escaped.
    let folder = if prefix.is_empty() { String::new() } else { format!("{}/", prefix.replace('%', "%25")) };
    Ok(format!("{folder}deletion_vector_{uuid}.bin"))
}

/// Reads just this vector, of the many that its file may hold.
async fn read_stored(storage: &Storage, url: &Url, vector: &DeletionVector) -> Result<Bytes> {
    let size = u32::try_from(vector.size_bytes).map_err(|_| damaged("size"))?;
    // Byte 0 is the file's version, so no vector starts there.
    let start = vector.offset.unwrap_or(1).max(1);
    let object = storage.open(url).await?;
    let framed = object.store.get_range(&object.path, start..start.saturating_add(u64::from(size) + 8)).await;
    let framed = framed.map_err(|error| storage_error(&object, error))?;
    if framed.len() != size as usize + 8 || framed[..4] != size.to_be_bytes() {
        return Err(damaged("size"));
    }
    let data = framed.slice(4..framed.len() - 4);
    if framed.ends_with(&crc32fast::hash(&data).to_be_bytes()) { Ok(data) } else { Err(damaged("checksum")) }
}

fn damaged(part: &str) -> Error {
    Error::table(format_args!("it is damaged: its {part} is wrong"))
}
