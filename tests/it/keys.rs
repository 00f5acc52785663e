//! Different arguments never give the same key.

use std::collections::{BTreeSet, HashMap};

use lock_core::{Key, key};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Templates that differ in how their values are told apart.
const TEMPLATES: [fn(&str, &str) -> Key; 10] = [
    |a, b| key!("<a>:<b>"),
    |a, b| key!("k:<a>-<b>"),
    |a, b| key!("k:<a>--<b>-"),
    |a, b| key!("k:<a>x-<b>x"),
    |a, b| key!("k:<a>%-<b>%"),
    |a, b| key!("k:<a>%3A:<b>"),
    |a, b| key!("k:{<a>}<b>"),
    |a, b| key!("k:<a>、<b>"),
    |a, b| key!("k:<<<a>>><b>"),
    |a, b| key!("k:<a> <b>"),
];

/// The templates' own text, and what escaping turns it into.
const PIECES: [&str; 15] = ["", ":", "-", "x", "%", "%3A", "3A", "%2D", "%25", "{", "}", "、", ">", " ", "\n"];

fn value() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        4 => prop::sample::select(&PIECES[..]).prop_map(String::from),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(piece, 0..5).prop_map(|pieces| pieces.concat())
}

fn assert_no_collision(pairs: &[(&str, &str)]) {
    for template in TEMPLATES {
        let mut seen = HashMap::new();
        for pair in pairs {
            let key = template(pair.0, pair.1).to_string();
            assert_eq!(*seen.entry(key.clone()).or_insert(pair), pair, "both give {key:?}");
        }
    }
}

#[test]
fn no_two_pairs_of_short_awkward_values_share_a_key() {
    let values: BTreeSet<_> = PIECES.iter().flat_map(|a| PIECES.map(|b| format!("{a}{b}"))).collect();
    let pairs = values.iter().flat_map(|a| PIECES.into_iter().flat_map(move |b| [(&**a, b), (b, &**a)]));
    assert_no_collision(&pairs.collect::<Vec<_>>());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn moving_text_from_one_value_to_the_next_changes_the_key(
        start in value(),
        middle in value(),
        end in value(),
        joint in prop::sample::select(&[":", "-", "--", "x-", "%-", "%3A:", "}", "、", ">", " "][..]),
    ) {
        let (longer_a, longer_b) = (format!("{start}{joint}{middle}"), format!("{middle}{joint}{end}"));
        assert_no_collision(&[(&longer_a, &end), (&start, &longer_b)]);
    }

    #[test]
    fn a_value_adds_no_level_hash_tag_or_control_character(a in value()) {
        let key = key!("<a>").to_string();
        prop_assert!(!key.contains([':', '{', '}']) && !key.contains(char::is_control), "{key:?}");
    }
}

#[test]
fn templates_render_as_documented() {
    struct Request {
        id: (u8, u8),
        r#type: &'static str,
    }
    let req = Request { id: (1, 2), r#type: "a:b-c" };
    for (key, expected) in [
        (key!("job"), "job"),
        (key!("u:<req.id.1>:< req.id.0 >",), "u:2:1"),
        (key!("u:<req.type>"), "u:a%3Ab-c"),
        (key!("u:<req.type>-x"), "u:a%3Ab%2Dc-x"),
        (key!("u:<req.r#type:raw>-x"), "u:a:b-c-x"),
        (key!("{shop}:{<req.id.0>}"), "{shop}:{1}"),
        (key!("<<<req.id.0>>>"), "<1>"),
    ] {
        assert_eq!(key.to_string(), expected);
    }
}

#[test]
fn a_collection_gives_a_key_for_each_item_and_is_only_borrowed() {
    let (shop, skus) = (1, vec![String::from("b"), String::from("a")]);
    let prices = std::collections::BTreeMap::from([("a", 1), ("b", 2)]);
    assert_eq!(key!("<shop>:<skus[]>"), ["1:b", "1:a"].map(Key::from));
    assert_eq!(key!("<prices[].0>=<prices[].1>"), ["a=1", "b=2"].map(Key::from));
    assert_eq!(skus.len(), 2);
}
