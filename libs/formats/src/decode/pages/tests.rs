//! Our pages against the parquet crate's, on random files.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::serialized_reader::SerializedPageReader;
use rand::prelude::*;

use super::*;

fn random_file(random: &mut StdRng, rows: usize) -> (Vec<u8>, parquet::file::metadata::ParquetMetaData) {
    let (distinct, width) = (2i64 << random.random_range(0..30), *[1, 1, 300].choose(random).unwrap());
    let numbers: Vec<_> =
        (0..rows).map(|_| random.random_bool(0.9).then(|| random.random_range(0..distinct))).collect();
    let each = || numbers.iter().copied();
    let lists = each().map(|number| number.map(|number| vec![Some(number); number as usize % 4]));
    let columns: [ArrayRef; 3] = [
        Arc::new(each().collect::<Int64Array>()),
        Arc::new(each().map(|number| number.map(|number| number.to_string().repeat(width))).collect::<StringArray>()),
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
    ];
    let batch = RecordBatch::try_from_iter(["a", "b", "c"].into_iter().zip(columns)).unwrap();
    let codecs = [Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::ZSTD(Default::default())];
    let properties = WriterProperties::builder()
        .set_writer_version(if random.random() { WriterVersion::PARQUET_1_0 } else { WriterVersion::PARQUET_2_0 })
        .set_compression(*codecs.choose(random).unwrap())
        .set_dictionary_page_size_limit(*[500, 1 << 20].choose(random).unwrap())
        .set_write_page_header_statistics(random.random())
        .set_statistics_truncate_length(None)
        .set_write_batch_size(100)
        .set_data_page_row_count_limit(random.random_range(50..1500));
    let mut file = Vec::new();
    let mut writer = ArrowWriter::try_new(&mut file, batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    let metadata = writer.close().unwrap();
    (file, metadata)
}

#[test]
fn they_are_the_parquet_crate_s_whichever_are_skipped() {
    for seed in 0..60 {
        let random = &mut StdRng::seed_from_u64(seed);
        let rows = random.random_range(1..3000);
        let (file, metadata) = random_file(random, rows);
        let file = Arc::new(Bytes::from(file));
        for column in metadata.row_group(0).columns() {
            let index = &file[column.offset_index_offset().unwrap() as usize..];
            let locations =
                random.random_bool(0.5).then(|| decode_offset_index(index).unwrap().page_locations().clone());
            let mut theirs = SerializedPageReader::new(file.clone(), column, rows, locations.clone()).unwrap();
            let chunk = Chunk { bytes: Bytes::clone(&file), locations, is_whole: random.random() };
            let mut ours = open(&chunk, column, rows, None).unwrap();
            while let Some(next) = theirs.peek_next_page().unwrap() {
                let found = ours.peek_next_page().unwrap().unwrap();
                assert_eq!(
                    (found.num_rows, found.num_levels, found.is_dict),
                    (next.num_rows, next.num_levels, next.is_dict)
                );
                let expected = theirs.get_next_page().unwrap().unwrap();
                let found = match random.random_bool(0.3) {
                    true => ours.skip_next_page().and_then(|()| ours.take_deferred_dictionary()).unwrap(),
                    false => Some(ours.get_next_page().unwrap().unwrap()),
                };
                assert!(found.is_some() || !next.is_dict, "seed {seed}");
                let parts = |page: &Page| (page.page_type(), page.encoding(), page.num_values(), page.buffer().clone());
                assert!(found.is_none_or(|found| parts(&found) == parts(&expected)), "seed {seed}");
            }
            assert!(ours.get_next_page().unwrap().is_none(), "seed {seed}");
        }
    }
}
