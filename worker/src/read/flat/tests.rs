//! The fast reader against the parquet crate's, on random files.

use arrow::array::*;
use arrow::compute::take;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::serialized_reader::SerializedPageReader;
use rand::prelude::*;

use super::*;

fn random_column(random: &mut StdRng, rows: usize) -> ArrayRef {
    let (distinct, nulls, repeats) =
        (1i64 << random.random_range(0..14), *[0.0, 0.0, 0.3, 1.0].choose(random).unwrap(), random.random_bool(0.5));
    let mut last = 0;
    let mut draw = |_| {
        last = if repeats && random.random_bool(0.95) { last } else { random.random_range(0..distinct) - distinct / 2 };
        (!random.random_bool(nulls)).then_some(last)
    };
    let numbers: Vec<_> = (0..rows).map(&mut draw).collect();
    let each = || numbers.iter().copied();
    let text = |number: i64| {
        format!("{}{number}", ["", "a", "é", "twelve-bytes", &"long ".repeat(30)][number.rem_euclid(5) as usize])
    };
    match random.random_range(0..7) {
        0 => Arc::new(Int64Array::from(numbers)),
        1 => Arc::new(each().map(|number| number.map(|number| number as i32)).collect::<Date32Array>()),
        2 => Arc::new(each().map(|number| number.map(|number| number as f64 / 3.0)).collect::<Float64Array>()),
        3 => {
            let precision = *[9, 15].choose(random).unwrap();
            Arc::new(
                each()
                    .map(|number| number.map(i128::from))
                    .collect::<Decimal128Array>()
                    .with_precision_and_scale(precision, 2)
                    .unwrap(),
            )
        }
        4 => Arc::new(
            each()
                .map(|number| number.map(|number| number.to_le_bytes().repeat(number.rem_euclid(3) as usize)))
                .collect::<BinaryViewArray>(),
        ),
        _ => Arc::new(each().map(|number| number.map(text)).collect::<StringViewArray>()),
    }
}

#[test]
fn it_reads_what_the_parquet_crate_reads() {
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let rows = random.random_range(1..6000);
        let column = random_column(random, rows);
        let nullable = column.null_count() > 0 || random.random();
        let batch = RecordBatch::try_from_iter_with_nullable([("c", column, nullable)]).unwrap();
        let dictionary = random.random_bool(0.7);
        let properties = WriterProperties::builder()
            .set_writer_version(if random.random() { WriterVersion::PARQUET_1_0 } else { WriterVersion::PARQUET_2_0 })
            .set_encoding(Encoding::PLAIN)
            .set_dictionary_enabled(dictionary)
            .set_dictionary_page_size_limit(*[500, 1 << 20].choose(random).unwrap())
            .set_write_batch_size(random.random_range(1..300))
            .set_data_page_row_count_limit(random.random_range(50..3000));
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
        writer.write(&batch).unwrap();
        let file = Bytes::from(writer.into_inner().unwrap());

        let builder = ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap();
        let chunk = builder.metadata().row_group(0).column(0).clone();
        let expected = builder.with_batch_size(rows).build().unwrap().next().unwrap().unwrap().column(0).clone();
        let pages = || Some(Box::new(SerializedPageReader::new(Arc::new(file), &chunk, rows, None).unwrap()) as _);
        let mut reader = FlatReader::new(&chunk, expected.data_type(), pages).unwrap();
        let mut start = 0;
        while start < rows {
            let window = start..rows.min(start + random.random_range(1..1500));
            start = window.end;
            if window.end < rows && random.random_bool(0.4) {
                continue;
            }
            let some = random.random_bool(0.5);
            let wanted: Vec<_> = (0..window.len() as u32).filter(|_| !some || random.random()).collect();
            let found = gather(&reader.read(&window).unwrap(), some.then_some(&wanted), &reader.kind).unwrap();
            found.to_data().validate_full().unwrap();
            let all_wanted: Vec<_> = wanted.iter().map(|row| window.start as u32 + row).collect();
            assert_eq!(&found, &take(&expected, &UInt32Array::from(all_wanted), None).unwrap(), "seed {seed}");
        }
        assert!(reader.is_exhausted(), "seed {seed}");
    }
}

#[test]
fn every_width_unpacks_from_any_offset() {
    let random = &mut StdRng::seed_from_u64(3);
    for width in 1..=32usize {
        let mut data = vec![25 << 1 | 1];
        data.extend((0..25 * width).map(|_| random.random::<u8>()));
        let bit = |at: usize| u32::from(data[1 + at / 8] >> (at % 8) & 1);
        let expected: Vec<u32> =
            (0..200).map(|index| (0..width).map(|place| bit(index * width + place) << place).sum()).collect();
        for skipped in 0..10 {
            let (mut hybrid, mut found) =
                (Hybrid::new(data.clone().into(), width as u8).unwrap(), vec![0; 200 - skipped]);
            hybrid.skip(skipped).and_then(|()| hybrid.read(&mut found)).unwrap();
            assert_eq!(found, expected[skipped..], "width {width}");
            assert_eq!(hybrid.read(&mut [0]), None);
        }
    }
}

#[test]
fn text_that_is_not_utf8_is_refused() {
    // Together the bytes are valid, but the second value's length is what completes the first's character.
    let mut data = [&[1, 0, 0, 0, 0xc3, 0xa9, 0, 0, 0][..], &[b'x'; 0xa9]].concat().into();
    assert!(Values::take(&mut data, 2, Form::Text).is_none());
}
