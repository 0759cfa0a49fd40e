//! ISO 8601 periods, and calendar arithmetic with them.

use chrono::{Months, TimeDelta};
use deltasplit_common::{Error, Result, names};

use super::{DAY, RANGE, Scanner, Zone};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Period {
    pub months: i64,
    pub days: i64,
    pub millis: i64,
    /// Whether it was written as exactly one unit, as `P1W` is and `P7D` is not.
    pub is_one_unit: bool,
}

impl Period {
    pub fn parse(text: &str) -> Result<Self> {
        Self::scan(&text.to_ascii_uppercase()).ok_or_else(|| {
            Error::request(format_args!("\"{}\" is not a period; write it like P1D or PT15M", names::excerpt(text)))
        })
    }

    fn scan(text: &str) -> Option<Self> {
        let (mut scanner, mut period, mut in_time, mut units) =
            (Scanner(text.strip_prefix('P')?), Self::default(), false, Vec::new());
        while !scanner.0.is_empty() {
            in_time |= scanner.eat(&['T']).is_some();
            let sign = if scanner.0.starts_with('-') { -1 } else { 1 };
            let amount = scanner.signed(9)?;
            let fraction = if scanner.eat(&['.', ',']).is_some() { sign * scanner.fraction(18, 1000)? } else { 0 };
            let (field, size) = match (in_time, scanner.eat(&['Y', 'M', 'W', 'D', 'H', 'S'])?, fraction) {
                (false, 'Y', 0) => (&mut period.months, 12),
                (false, 'M', 0) => (&mut period.months, 1),
                (false, 'W', 0) => (&mut period.days, 7),
                (false, 'D', 0) => (&mut period.days, 1),
                (true, 'H', 0) => (&mut period.millis, 3_600_000),
                (true, 'M', 0) => (&mut period.millis, 60_000),
                (true, 'S', _) => (&mut period.millis, 1000),
                _ => return None,
            };
            *field = field.checked_add(amount * size + fraction)?;
            units.push((amount, fraction));
        }
        period.is_one_unit = units.iter().filter(|unit| **unit != (0, 0)).eq([&(1, 0)]);
        (1..=7).contains(&units.len()).then_some(period)
    }

    /// Adds the period to `millis`, `times` times. Months and days move the local date in `zone`, and the rest moves
    /// the instant.
    pub fn add(&self, millis: i64, times: i64, zone: &Zone) -> Option<i64> {
        let mut moved = millis;
        if (self.months != 0 || self.days != 0) && times != 0 {
            let (local, months) = (zone.local(millis)?, self.months.checked_mul(times)?);
            let span = Months::new(months.unsigned_abs().try_into().ok()?);
            let local = if months < 0 { local.checked_sub_months(span) } else { local.checked_add_months(span) }?;
            moved =
                zone.instant_or_later(local.checked_add_signed(TimeDelta::try_days(self.days.checked_mul(times)?)?)?);
        }
        moved.checked_add(self.millis.checked_mul(times)?).filter(|moved| (RANGE.start..=RANGE.end).contains(moved))
    }

    pub fn typical_millis(&self) -> i64 {
        const MONTH: i64 = 2_629_746_000;
        self.months.saturating_mul(MONTH).saturating_add(self.days.saturating_mul(DAY)).saturating_add(self.millis)
    }
}
