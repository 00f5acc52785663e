//! The patterns of SCAN's MATCH.

pub(crate) fn matches(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|skipped| matches(rest, &text[skipped..])),
        (_, []) => false,
        ([b'?', rest @ ..], [_, text @ ..]) => matches(rest, text),
        ([b'[', b'^', class @ ..], [byte, text @ ..]) => {
            let (is_member, rest) = search_class(class, *byte);
            !is_member && matches(rest, text)
        }
        ([b'[', class @ ..], [byte, text @ ..]) => {
            let (is_member, rest) = search_class(class, *byte);
            is_member && matches(rest, text)
        }
        ([b'\\', literal, rest @ ..] | [literal, rest @ ..], [byte, text @ ..]) => {
            literal == byte && matches(rest, text)
        }
    }
}

/// Whether the class that `pattern` starts inside of has `byte`, and the pattern after that class.
fn search_class(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    let (members, rest) = match pattern {
        [] => return (false, pattern),
        [b']', rest @ ..] => return (false, rest),
        [b'\\', member, rest @ ..] => (*member..=*member, rest),
        [one, b'-', other, rest @ ..] => (*one.min(other)..=*one.max(other), rest),
        [member, rest @ ..] => (*member..=*member, rest),
    };
    let (is_later_member, rest) = search_class(rest, byte);
    (members.contains(&byte) || is_later_member, rest)
}
