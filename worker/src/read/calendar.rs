//! Dates in the hybrid calendar of Spark 2 and of Spark's legacy mode, which is Julian before 1582.

use deltasplit_common::value::MICROS_PER_DAY;
use parquet::file::metadata::FileMetaData;

/// 1582-10-15.
const FIRST_GREGORIAN_DAY: i64 = -141_427;

/// Which of a file's values are in the hybrid calendar.
#[derive(Clone, Copy, Default)]
pub struct Hybrid {
    annotated: bool,
    int96: bool,
}

impl Hybrid {
    pub fn of(file: &FileMetaData) -> Self {
        let entry = |key: &str| file.key_value_metadata()?.iter().find(|entry| entry.key == key);
        let spark = entry("org.apache.spark.version").and_then(|entry| {
            let mut numbers = entry.value.as_ref()?.split('.').map(|number| number.parse::<u32>().ok());
            Some((numbers.next()??, numbers.next()??))
        });
        let before = |release| spark.is_some_and(|spark| spark < release);
        Self {
            annotated: before((3, 0)) || entry("org.apache.spark.legacyDateTime").is_some(),
            int96: before((3, 1)) || entry("org.apache.spark.legacyINT96").is_some(),
        }
    }

    pub fn applies(self, is_int96: bool) -> bool {
        if is_int96 { self.int96 } else { self.annotated }
    }
}

/// The day that has, in today's calendar, the date that the writer meant.
pub fn rebase_days(days: i64) -> i64 {
    if days >= FIRST_GREGORIAN_DAY {
        return days;
    }
    // Years start in March here, so that the calendars drift apart only between years.
    let year = (4 * (days + 719_470) + 3).div_euclid(1461);
    days + 2 - year.div_euclid(100) + year.div_euclid(400)
}

pub fn rebase_micros(micros: i64) -> i64 {
    let days = micros.div_euclid(MICROS_PER_DAY);
    micros.saturating_add((rebase_days(days) - days) * MICROS_PER_DAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_keep_their_labels() {
        // 0001-01-01, 1000-01-01, 1582-10-04 and 1582-10-15.
        assert_eq!([-719_164, -354_280, -141_428, -141_427].map(rebase_days), [-719_162, -354_285, -141_438, -141_427]);
    }
}
