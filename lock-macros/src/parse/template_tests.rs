use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn print(parts: &[Part]) -> String {
    let print_part = |part: &Part| match part {
        Part::Text(text) => text.replace('<', "<<").replace('>', ">>"),
        Part::Value(value) => value.to_string(),
    };
    parts.iter().map(print_part).collect()
}

fn separators(template: &str) -> Vec<Option<char>> {
    placeholders(&parse(template).unwrap())
        .filter_map(|value| match value.escaping {
            Escaping::Escaped { separator } => Some(separator),
            Escaping::Raw => None,
        })
        .collect()
}

#[test]
fn the_separator_is_the_first_punctuation_that_follows() {
    assert_eq!(separators("a:<b>:<c>"), [Some(':'), None]);
    assert_eq!(separators("<a>to-/<b>.json"), [Some('-'), Some('.')]);
    assert_eq!(separators("<a>%_<b>%"), [Some('_'), None]);
    assert_eq!(separators("<a>é、<b> x"), [Some('、'), Some(' ')]);
    assert_eq!(separators("<<<a>>><b>"), [Some('>'), None]);
}

#[test]
fn spaces_and_raw_prefixes_in_a_placeholder_are_ignored() {
    assert_eq!(parse("< r#type . r#in : raw >"), parse("<type.in:raw>"));
    assert_eq!(print(&parse("< a.0 >").unwrap()), "<a.0>");
}

#[test]
fn one_collection_may_be_named_twice() {
    let template = "<order.lines[].shop>:<order.lines[].sku>";
    assert_eq!(print(&parse(template).unwrap()), template);
}

#[test]
fn each_bad_template_is_refused_for_its_own_reason() {
    let too_long = "k".repeat(MAX_KEY_BYTES + 1);
    for (template, reason) in [
        ("", "is empty"),
        (&too_long, "at most 4096 bytes"),
        ("<a", "never closed"),
        ("<a:<b>", "never closed"),
        ("a>", "closes nothing"),
        ("<>", "not a placeholder"),
        ("<0>", "not a placeholder"),
        ("<_>", "not a placeholder"),
        ("<a.>", "not a placeholder"),
        ("<a.self>", "not a placeholder"),
        ("<a[0]>", "not a placeholder"),
        ("<a.4294967295>", "not a placeholder"),
        ("<a:?>", "unknown modifier"),
        ("<a><b>", "need punctuation"),
        ("<a>x<b>", "need punctuation"),
        ("<a>%<b>", "need punctuation"),
        ("<a:raw><b:raw>", "need punctuation"),
        ("%%token", "reserved"),
        ("%<a>", "reserved"),
        ("<a[]>:<b[]>", "second collection"),
        ("<a[][]>", "second collection"),
        ("<a[].b[]>", "second collection"),
    ] {
        let message = parse(template).unwrap_err();
        assert!(message.contains(reason), "{template}: {message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_is_accepted_prints_back_to_the_same_parts(
        template in r"(<|>|<a>|<b\.0>|<c\[\]|:raw|r#|self|[a1%:.{} é\n\[\]-]){0,8}",
    ) {
        if let Ok(parts) = parse(&template) {
            prop_assert_eq!(parse(&print(&parts)), Ok(parts));
        }
    }

    #[test]
    fn well_formed_templates_are_read_exactly(
        template in r"k(<[a-c](\.[x-z0-2]){0,2}(:raw)?>[a%é]{0,2}([:_/{}-]|<<|>>)[a:%]{0,2}){0,4}",
    ) {
        prop_assert_eq!(parse(&template).map(|parts| print(&parts)), Ok(template));
    }

    #[test]
    fn only_the_last_value_may_lack_a_separator(template in r"k(<a>[a1%:é_-]{0,2}){1,4}") {
        if parse(&template).is_ok() {
            for separator in separators(&template).into_iter().rev().skip(1) {
                prop_assert!(matches!(separator, Some(':' | '_' | '-')));
            }
        }
    }
}
