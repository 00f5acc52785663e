//! Compiles and runs every Rust snippet in the README and in `docs/`, as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../", $path))]
            mod $name {}
        )*

        #[test]
        fn every_page_is_listed() {
            for page in std::fs::read_dir("docs").unwrap() {
                let path = format!("docs/{}", page.unwrap().file_name().display());
                assert!(!path.ends_with(".md") || [$($path),*].contains(&path.as_str()), "add {path} to tests/docs.rs");
            }
        }
    };
}

pages! {
    readme: "README.md",
    api: "docs/api.md",
    architecture: "docs/architecture.md",
    attribute: "docs/attribute.md",
    deployment: "docs/deployment.md",
    examples: "docs/examples.md",
    fault_test: "docs/fault-test.md",
    guarantees: "docs/guarantees.md",
    hosted: "docs/hosted.md",
    lockctl: "docs/lockctl.md",
    migrating: "docs/migrating.md",
    observability: "docs/observability.md",
    performance: "docs/performance.md",
    simulation: "docs/simulation.md",
}
