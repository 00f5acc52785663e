//! What the macros accept and what they say about mistakes. After changing a message, rewrite the
//! snapshots with `TRYBUILD=overwrite cargo test --test it ui::`.

#[test]
fn good_code_compiles_and_each_mistake_gives_one_error() {
    let cases = trybuild::TestCases::new();
    cases.pass("tests/ui/pass/*.rs");
    cases.compile_fail("tests/ui/fail/*.rs");
}
