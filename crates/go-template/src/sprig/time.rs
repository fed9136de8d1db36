//! sprig's functions for times and durations, and the methods of a time. None reads the clock.

use capyard_api::conversion::{format_duration_seconds, parse_duration_nanoseconds};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Span, Timestamp, Zoned};
use serde_json::Value::{self, String as Text};
use serde_json::json;

use super::heap::{build_struct, get_struct_state};
use super::layout::{GoTime, format_time, parse_time};
use super::numbers::to_integer;
use super::table::functions;

const TYPE_NAME: &str = "time.Time";
const DEFAULT_LAYOUT: &str = "2006-01-02 15:04:05.999999999 -0700 MST";
/// Go's zero time, which is the start of the year 1.
const ZERO_TIME: Timestamp = Timestamp::constant(-62_135_596_800, 0);
const RANGE_ERROR: &str = "the time is out of range";
const CLOCK_ERROR: &str = "a result that depends on the current time would replace the machines on every reconcile; pass \
    the duration in a variable";

functions! {
    "ago" [..] => Err::<Value, _>(CLOCK_ERROR)?,
    "duration" [seconds] => {
        let seconds = seconds.as_i64().or_else(|| seconds.as_str()?.parse().ok()).unwrap_or(0);
        format!("{}{}", if seconds < 0 { "-" } else { "" }, format_duration_seconds(seconds.saturating_abs()))
    },
    "durationRound" [duration] => match duration {
        Text(text) => round_duration(parse_duration_nanoseconds(text).unwrap_or(0)),
        time if to_time(time).is_ok() => Err(CLOCK_ERROR)?,
        nanoseconds => round_duration(nanoseconds.as_i64().unwrap_or(0)),
    },
    "toDate" [Text(layout), Text(text)] => build_time(&parse_time(layout, text).unwrap_or_else(|| to_utc(ZERO_TIME))),
    "mustToDate" [Text(layout), Text(text)] =>
        build_time(&parse_time(layout, text).ok_or_else(|| format!("the text is not a time with the layout {layout:?}"))?),
    "mustDateModify" | "must_date_modify" [Text(duration), time] => {
        let nanoseconds = parse_duration_nanoseconds(duration).ok_or("the first argument is not a duration")?;
        derive_time(time, |zoned| zoned.checked_add(SignedDuration::from_nanos(nanoseconds)))?
    },
    "unixEpoch" [time] => get_unix_seconds(time)?.to_string(),

    "time.Time.Format" [time, Text(layout)] => format_time(&to_time(time)?, layout),
    "time.Time.String" [time] => format_time(&to_time(time)?, DEFAULT_LAYOUT),
    "time.Time.Unix" [time] => get_unix_seconds(time)?,
    "time.Time.UTC" [time] => build_time(&to_utc(to_time(time)?.zoned.timestamp())),
    "time.Time.Year" [time] => to_time(time)?.zoned.year(),
    "time.Time.Month" [time] => format_time(&to_time(time)?, "January"),
    "time.Time.Weekday" [time] => format_time(&to_time(time)?, "Monday"),
    "time.Time.YearDay" [time] => to_time(time)?.zoned.day_of_year(),
    "time.Time.Day" [time] => to_time(time)?.zoned.day(),
    "time.Time.Hour" [time] => to_time(time)?.zoned.hour(),
    "time.Time.Minute" [time] => to_time(time)?.zoned.minute(),
    "time.Time.Second" [time] => to_time(time)?.zoned.second(),
    "time.Time.IsZero" [time] => to_time(time)?.zoned.timestamp() == ZERO_TIME,
    "time.Time.Before" [left, right] => to_time(left)?.zoned < to_time(right)?.zoned,
    "time.Time.After" [left, right] => to_time(left)?.zoned > to_time(right)?.zoned,
    "time.Time.Equal" [left, right] => to_time(left)?.zoned == to_time(right)?.zoned,
    // In Go, a day that the resulting month lacks overflows into the next month.
    "time.Time.AddDate" [time, years, months, days] => derive_time(time, |zoned| {
        let months = to_integer(years).saturating_mul(12).saturating_add(to_integer(months));
        let days = to_integer(days).saturating_add(i64::from(zoned.day()) - 1);
        zoned.first_of_month()?.checked_add(Span::new().try_months(months)?)?.checked_add(Span::new().try_days(days)?)
    })?,
}

fn to_utc(timestamp: Timestamp) -> GoTime {
    GoTime {
        zoned: timestamp.to_zoned(TimeZone::UTC),
        zone_name: "UTC".into(),
    }
}

fn build_time(time: &GoTime) -> Value {
    let state = json!([
        time.zoned.timestamp(),
        time.zoned.offset().seconds(),
        time.zone_name
    ]);
    build_struct(TYPE_NAME, state, &format_time(time, DEFAULT_LAYOUT))
}

fn to_time(value: &Value) -> Result<GoTime, String> {
    let state = get_struct_state(value, TYPE_NAME)?.clone();
    let (timestamp, offset_seconds, zone_name): (Timestamp, i32, String) =
        serde_json::from_value(state).map_err(|_| RANGE_ERROR)?;
    let offset = Offset::from_seconds(offset_seconds).map_err(|_| RANGE_ERROR)?;
    Ok(GoTime {
        zoned: timestamp.to_zoned(TimeZone::fixed(offset)),
        zone_name,
    })
}

fn derive_time(
    value: &Value,
    change: impl FnOnce(&Zoned) -> Result<Zoned, jiff::Error>,
) -> Result<Value, String> {
    let time = to_time(value)?;
    let zoned = change(&time.zoned).map_err(|_| RANGE_ERROR)?;
    Ok(build_time(&GoTime { zoned, ..time }))
}

/// Rounds down, also before 1970.
fn get_unix_seconds(time: &Value) -> Result<i64, String> {
    let timestamp = to_time(time)?.zoned.timestamp();
    Ok(timestamp.as_second() - i64::from(timestamp.subsec_nanosecond() < 0))
}

/// Formats the magnitude of `nanoseconds` in the largest unit that it exceeds.
fn round_duration(nanoseconds: i64) -> String {
    const DAY: u64 = 24 * 3600;
    let magnitude = nanoseconds.unsigned_abs();
    [
        ("y", 365 * DAY),
        ("mo", 30 * DAY),
        ("d", DAY),
        ("h", 3600),
        ("m", 60),
        ("s", 1),
    ]
    .into_iter()
    .map(|(unit, seconds)| (unit, seconds * 1_000_000_000))
    .find(|(_, length)| magnitude > *length)
    .map_or("0s".into(), |(unit, length)| {
        format!("{}{unit}", magnitude / length)
    })
}
