//! Durations: a literal such as `"1m 30s"`, checked here, or an expression, checked when it runs.

use std::ops::RangeInclusive;
use std::time::Duration;

use syn::{Error, Expr, ExprLit, Lit};

pub enum Length {
    Literal(Duration),
    Expression(Box<Expr>),
}

pub enum Wait {
    For(Length),
    Forever,
}

/// The lengths that an option takes, and what to say about the others.
pub struct Limits {
    range: RangeInclusive<Duration>,
    advice: &'static str,
}

const TEN_YEARS: Duration = Duration::from_hours(87_660);

pub const TTL: Limits = Limits {
    range: Duration::from_millis(100)..=Duration::from_hours(24),
    advice: "must be from \"100ms\" to \"24h\"; it is renewed for as long as the body runs, so \
             write how long a crashed holder may block others, such as \"30s\"",
};

pub const HOLD: Limits = Limits {
    range: Duration::from_millis(1)..=TEN_YEARS,
    advice: "must be from \"1ms\" to \"10years\": write a duration in that range, or remove it",
};

const WAIT: Limits = Limits {
    range: Duration::ZERO..=TEN_YEARS,
    advice: "must be at most \"10years\": write \"forever\" to wait without a limit",
};

impl Length {
    pub fn new(option: &str, value: Expr, limits: &Limits) -> syn::Result<Self> {
        let Expr::Lit(ExprLit { lit, .. }) = &value else {
            return Ok(Self::Expression(Box::new(value)));
        };
        let length = match lit {
            Lit::Str(text) if is_forever(&text.value()) => Ok(Duration::MAX),
            Lit::Str(text) => parse(&text.value()),
            Lit::Int(number) => Err(unquoted(number.base10_digits(), number.suffix())),
            Lit::Float(number) => Err(unquoted(number.base10_digits(), number.suffix())),
            _ => Err(format!("expected a duration: {EXAMPLES}")),
        };
        match length {
            Ok(length) if limits.range.contains(&length) => Ok(Self::Literal(length)),
            Ok(_) => Err(Error::new(lit.span(), format!("`{option}` {}", limits.advice))),
            Err(message) => Err(Error::new(lit.span(), message)),
        }
    }
}

impl Wait {
    pub fn new(value: Expr) -> syn::Result<Self> {
        match &value {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) if is_forever(&text.value()) => Ok(Self::Forever),
            Expr::Path(name) if name.path.is_ident("forever") => {
                Err(Error::new_spanned(name, "this needs quotes: write `wait = \"forever\"`"))
            }
            _ => Length::new("wait", value, &WAIT).map(Self::For),
        }
    }
}

const EXAMPLES: &str = "write one such as \"500ms\", \"5s\", \"1m 30s\", \"24h\" or \"7d\"";

fn is_forever(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("forever")
}

fn unquoted(number: &str, suffix: &str) -> String {
    let quoted = format!("{number}{suffix}");
    if !suffix.is_empty() && parse(&quoted).is_ok() {
        format!("a duration needs quotes: write \"{quoted}\"")
    } else {
        format!("a duration needs quotes and a unit: write \"{number}s\" or \"{number}ms\"")
    }
}

fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let is_digit = |c: char| c.is_ascii_digit();
    // humantime would read "5M" as five months, and "1 30s" as 130 seconds.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("the unit `M` is ambiguous: write `m` for minutes, or `months`".into());
    }
    let words = || text.split_whitespace();
    let splits_a_number =
        words().zip(words().skip(1)).any(|(left, right)| left.ends_with(is_digit) && right.starts_with(is_digit));
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(length) if !splits_a_number => Ok(length),
        _ if text.starts_with(is_digit) && text.chars().all(|c| is_digit(c) || c == '.') => {
            Err(format!("this duration has no unit: write \"{text}s\" or \"{text}ms\""))
        }
        _ => Err(format!("{text:?} is not a duration: {EXAMPLES}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for (text, millis) in [
            ("500ms", 500),
            (" 5s ", 5_000),
            ("5 s", 5_000),
            ("5 Seconds", 5_000),
            ("1.5s", 1_500),
            ("1m30s", 90_000),
            ("1 m \t 30 s", 90_000),
            ("24H", 86_400_000),
            (" 0 ", 0),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text:?}");
        }
        assert_eq!(parse("10years"), Ok(TEN_YEARS));
    }

    #[test]
    fn doubtful_durations_are_refused() {
        for text in ["", "5", "s", "-5s", "5M", "1 30s", "1m 30", "5 parsecs"] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }
}
