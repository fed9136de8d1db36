//! Parses and formats times with Go's layouts, which show how `Mon Jan 2 15:04:05 MST 2006` looks.

use jiff::Zoned;
use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};

/// Each element of a layout with its `strftime` directive. A prefix comes after the longer element.
const DIRECTIVES: [(&str, &str); 21] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("2006", "%Y"),
    ("002", "%j"),
    ("__2", "%_j"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("_2", "%e"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
];
/// The forms of an offset, after `-` or `Z`.
const OFFSET_FORMS: [&str; 5] = ["07:00:00", "070000", "07:00", "0700", "07"];

/// A time, with the abbreviation of its zone if it has one.
pub(super) struct GoTime {
    pub zoned: Zoned,
    pub zone_name: String,
}

#[derive(Clone, Copy)]
enum Element<'a> {
    Literal,
    Directive(&'static str),
    /// One of [`OFFSET_FORMS`], and whether UTC is written as `Z`.
    Offset(&'a str, bool),
    /// A separator and zeros, or nines if trailing zeros are omitted.
    Fraction,
    ZoneName,
}

/// Splits `layout` into its elements, each with its text.
fn split_layout(mut layout: &str) -> impl Iterator<Item = (Element<'_>, &str)> {
    std::iter::from_fn(move || {
        let (element, length) = get_first_element(layout)?;
        let (text, rest) = layout.split_at(length);
        layout = rest;
        Some((element, text))
    })
}

fn get_first_element(layout: &str) -> Option<(Element<'_>, usize)> {
    let first = layout.chars().next()?;
    let rest = &layout[first.len_utf8()..];
    let is_directive = |(text, _): &(&str, &str)| {
        layout.strip_prefix(text).is_some_and(|after| match *text {
            "Jan" | "Mon" => !after.starts_with(|next: char| next.is_ascii_lowercase()),
            "_2" => !after.starts_with("006"),
            _ => true,
        })
    };
    Some(match first {
        '-' | 'Z'
            if let Some(form) = OFFSET_FORMS.into_iter().find(|form| rest.starts_with(form)) =>
        {
            (Element::Offset(form, first == 'Z'), 1 + form.len())
        }
        '.' | ','
            if let digits = get_leading_digits(rest)
                && !digits.is_empty()
                && ['0', '9']
                    .into_iter()
                    .any(|digit| digits.trim_start_matches(digit).is_empty()) =>
        {
            (Element::Fraction, 1 + digits.len())
        }
        _ if layout.starts_with("MST") => (Element::ZoneName, 3),
        _ if layout.starts_with("pm") => (Element::Directive("%P"), 2),
        _ if let Some((text, directive)) = DIRECTIVES.into_iter().find(is_directive) => {
            (Element::Directive(directive), text.len())
        }
        _ => (Element::Literal, first.len_utf8()),
    })
}

fn get_leading_digits(text: &str) -> &str {
    &text[..text.bytes().take_while(u8::is_ascii_digit).count()]
}

pub(super) fn format_time(time: &GoTime, layout: &str) -> String {
    let offset = time.zoned.offset();
    let format_element = |(element, text): (Element, &str)| match element {
        Element::Literal => text.to_owned(),
        Element::Directive(directive) => {
            jiff::fmt::strtime::format(directive, &time.zoned).unwrap_or_default()
        }
        Element::Offset(_, true) if offset == Offset::UTC => "Z".into(),
        Element::Offset(form, _) => format_offset(offset, form),
        Element::ZoneName if time.zone_name.is_empty() => format_offset(offset, "0700"),
        Element::ZoneName => time.zone_name.clone(),
        Element::Fraction => {
            let mut fraction = format!("{}{:09}", &text[..1], time.zoned.subsec_nanosecond());
            fraction.truncate(text.len());
            if text.ends_with('9') {
                fraction
                    .trim_end_matches('0')
                    .trim_end_matches(['.', ','])
                    .into()
            } else {
                fraction
            }
        }
    };
    split_layout(layout).map(format_element).collect()
}

fn format_offset(offset: Offset, form: &str) -> String {
    let (sign, seconds) = (
        if offset.is_negative() { '-' } else { '+' },
        offset.seconds().abs(),
    );
    let parts = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(|part| format!("{part:02}"));
    let text = parts.join(if form.contains(':') { ":" } else { "" });
    format!("{sign}{}", &text[..form.len()])
}

/// Parses `text`. A time without an offset is in UTC, which is the local zone of upstream's image.
pub(super) fn parse_time(layout: &str, mut text: &str) -> Option<GoTime> {
    let (mut fields, mut zone_name, mut offset) = (TimeFields::default(), None, Offset::UTC);
    let mut elements = split_layout(layout).peekable();
    while let Some((element, layout_text)) = elements.next() {
        text = match element {
            Element::Literal if layout_text == " " => {
                while elements.next_if(|(_, next)| *next == " ").is_some() {}
                text.strip_prefix(' ')?.trim_start_matches(' ')
            }
            Element::Literal => text.strip_prefix(layout_text)?,
            Element::Directive(directive) => {
                let rest = fields.parse_directive(directive, layout_text, text)?;
                // Seconds may have a fraction that the layout does not show.
                if directive.ends_with('S')
                    && !matches!(elements.peek(), Some((Element::Fraction, _)))
                {
                    fields.parse_fraction(rest)
                } else {
                    rest
                }
            }
            Element::Fraction => Some(fields.parse_fraction(text)).filter(|rest| {
                layout_text.ends_with('9') || text.len() - rest.len() == layout_text.len()
            })?,
            Element::Offset(_, true) if let Some(rest) = text.strip_prefix('Z') => rest,
            Element::Offset(form, _) => {
                let (offset_text, rest) = text.split_at_checked(1 + form.len())?;
                offset = parse_offset(offset_text, form)?;
                rest
            }
            Element::ZoneName => {
                let (name, rest) =
                    text.split_at(text.bytes().take_while(u8::is_ascii_uppercase).count());
                zone_name = Some((3..=5).contains(&name.len()).then_some(name)?);
                rest
            }
        };
    }
    Some(GoTime {
        zoned: fields.to_zoned(offset).filter(|_| text.is_empty())?,
        zone_name: zone_name
            .unwrap_or(if offset == Offset::UTC { "UTC" } else { "" })
            .into(),
    })
}

fn parse_offset(text: &str, form: &str) -> Option<Offset> {
    let parts = text.get(1..)?.replace(':', "");
    let mut seconds = 0;
    for (start, unit) in [(0, 3600), (2, 60), (4, 1)] {
        seconds += unit
            * parts
                .get(start..start + 2)
                .unwrap_or("0")
                .parse::<i32>()
                .ok()?;
    }
    let offset = Offset::from_seconds(if text.starts_with('-') {
        -seconds
    } else {
        seconds
    })
    .ok()?;
    (text.starts_with(['+', '-']) && format_offset(offset, form)[1..] == text[1..])
        .then_some(offset)
}

/// The fields that a text has supplied.
#[derive(Default)]
struct TimeFields {
    year: i16,
    month: Option<i8>,
    day: Option<i8>,
    day_of_year: Option<i16>,
    hour: i8,
    minute: i8,
    second: i8,
    nanosecond: i32,
    is_afternoon: Option<bool>,
}

impl TimeFields {
    /// Parses the field at the start of `text`, and returns the rest.
    fn parse_directive<'a>(
        &mut self,
        directive: &str,
        layout_text: &str,
        text: &'a str,
    ) -> Option<&'a str> {
        let (parsed, length) =
            BrokenDownTime::parse_prefix(directive.replace(['-', '_'], ""), text).ok()?;
        let is_fixed_width = layout_text.starts_with('0') || layout_text == "2006";
        if is_fixed_width && get_leading_digits(text).len() < layout_text.len() {
            return None;
        }
        self.year = parsed.year().unwrap_or(self.year);
        self.month = parsed.month().or(self.month);
        self.day = parsed.day().or(self.day);
        self.day_of_year = parsed.day_of_year().or(self.day_of_year);
        self.hour = parsed.hour().unwrap_or(self.hour);
        self.minute = parsed.minute().unwrap_or(self.minute);
        self.second = parsed.second().unwrap_or(self.second);
        if directive.eq_ignore_ascii_case("%p") {
            self.is_afternoon = Some(text.starts_with(['P', 'p']));
        }
        text.get(length..)
    }

    /// Parses the fraction of a second at the start of `text`, if there is one, and returns the rest.
    fn parse_fraction<'a>(&mut self, text: &'a str) -> &'a str {
        match text.strip_prefix(['.', ',']).map(get_leading_digits) {
            None | Some("") => text,
            Some(digits) => {
                self.nanosecond = format!("{digits:0<9.9}").parse().unwrap_or(0);
                &text[1 + digits.len()..]
            }
        }
    }

    fn to_zoned(&self, offset: Offset) -> Option<Zoned> {
        let mut date = Date::new(self.year, self.month.unwrap_or(1), self.day.unwrap_or(1)).ok()?;
        if let Some(day) = self.day_of_year {
            date = date.with().day_of_year(day).build().ok()?;
        }
        let hour = match self.is_afternoon {
            Some(true) if self.hour < 12 => self.hour + 12,
            Some(false) if self.hour == 12 => 0,
            _ => self.hour,
        };
        let time = Time::new(hour, self.minute, self.second, self.nanosecond).ok()?;
        date.to_datetime(time)
            .to_zoned(TimeZone::fixed(offset))
            .ok()
    }
}
