//! Keeping others' text from acting on a terminal.

use std::fmt::{self, Write};

use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup};

/// Whether a character could move the cursor, reorder a line or hide in it.
pub fn is_unprintable(character: char) -> bool {
    let invisible = GeneralCategoryGroup::Other.union(GeneralCategoryGroup::Separator);
    character != ' ' && invisible.contains(CodePointMapData::<GeneralCategory>::new().get(character))
}

/// Text with backslashes and unprintable characters written as in a Rust string.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| {
            if character == '\\' || is_unprintable(character) {
                write!(formatter, "{}", character.escape_default())
            } else {
                formatter.write_char(character)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_text_in_any_script_is_unchanged() {
        for text in ["user:7 'a' \"b\"", "订单:7", "e\u{301}", "हिन्दी", "שלום"] {
            assert_eq!(Escaped(text).to_string(), text);
        }
    }

    #[test]
    fn controls_and_direction_marks_are_spelled_out() {
        let text = "\n\\n\x1b\x7f\u{9b}\u{61c}\u{200f}\u{2028}\u{202e}\u{2066}";
        assert_eq!(Escaped(text).to_string(), r"\n\\n\u{1b}\u{7f}\u{9b}\u{61c}\u{200f}\u{2028}\u{202e}\u{2066}");
    }
}
