//! Makes a file's floats readable by engines that do not know IEEE 754's total order.
//!
//! The parquet crate always declares that order for floats, and several readers refuse a file for it.
//! We declare the older TYPE_ORDER instead, and so must keep to its rules for bounds.

use std::io::{self, Write};

use parquet::basic::Type as Physical;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::statistics::{Statistics, ValueStatistics};

/// A `ColumnOrder` union in Thrift's compact protocol: its field 1 or 2, which is an empty struct.
const TYPE_ORDER: [u8; 3] = [0x1c, 0, 0];
const TOTAL_ORDER: [u8; 3] = [0x2c, 0, 0];
/// After the orders come the end of the footer, its length, and the magic number.
const AFTER_ORDERS: usize = 9;

/// Rewrites a float chunk's bounds so that readers of TYPE_ORDER can trust them. A chunk with a NaN gets none, since
/// readers differ on where NaN sorts.
pub fn conform_bounds(chunk: &mut ColumnCloseResult) -> Result<()> {
    fn conformed<T: Copy + Default + PartialOrd + std::ops::Neg<Output = T>>(
        old: &ValueStatistics<T>,
    ) -> ValueStatistics<T> {
        let zero = T::default();
        let bounds =
            old.min_opt().zip(old.max_opt()).filter(|(min, max)| min <= max && old.nan_count_opt().unwrap_or(0) == 0);
        let signed =
            |(min, max): (&T, &T)| (if *min == zero { -zero } else { *min }, if *max == zero { zero } else { *max });
        let (min, max) = bounds.map(signed).unzip();
        ValueStatistics::new(min, max, None, old.null_count_opt(), false)
    }
    if !matches!(chunk.metadata.column_type(), Physical::FLOAT | Physical::DOUBLE) {
        return Ok(());
    }
    chunk.column_index = None;
    let statistics = match chunk.metadata.statistics() {
        Some(Statistics::Float(old)) => conformed(old).into(),
        Some(Statistics::Double(old)) => conformed(old).into(),
        _ => return Ok(()),
    };
    chunk.metadata = chunk.metadata.clone().into_builder().set_statistics(statistics).build()?;
    Ok(())
}

/// Passes bytes on until the footer begins, and holds that back so that it can be changed.
pub struct FooterWriter<W> {
    pub out: W,
    pub footer: Option<Vec<u8>>,
}

impl<W: Write> FooterWriter<W> {
    /// Writes the footer, whose last field has an order for each of the file's `leaves`.
    pub fn finish(mut self, leaves: usize) -> Result<W> {
        let mut footer = self.footer.unwrap_or_default();
        let end = footer.len().saturating_sub(AFTER_ORDERS);
        for order in footer[end.saturating_sub(3 * leaves)..end].as_chunks_mut().0 {
            if ![TYPE_ORDER, TOTAL_ORDER].contains(order) {
                return Err(ParquetError::General("the footer does not end in its column orders".to_owned()));
            }
            *order = TYPE_ORDER;
        }
        self.out.write_all(&footer)?;
        Ok(self.out)
    }
}

impl<W: Write> Write for FooterWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.footer {
            Some(footer) => footer.write(bytes),
            None => self.out.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
