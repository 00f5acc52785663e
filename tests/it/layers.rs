//! Each folder of `lock-core/src` uses only those below it.

use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use syn::UseTree;
use syn::visit::{self, Visit};

/// Each folder, and the others that it may use.
const LAYERS: [(&str, &[&str]); 7] = [
    ("api", &["call", "driver", "machine", "store", "memory", "redis"]),
    ("call", &["driver", "machine", "store"]),
    ("driver", &["machine", "store"]),
    ("machine", &["store"]),
    ("memory", &["store"]),
    ("redis", &["store"]),
    ("store", &[]),
];
/// The folders of `redis/`. Each may use those before it.
const REDIS_LAYERS: [&str; 5] = ["config", "wire", "trust", "conn", "topology"];

fn may_use(folder: &str) -> Option<&'static [&'static str]> {
    LAYERS.iter().find(|(name, _)| *name == folder).map(|(_, below)| *below)
}

fn redis_rank(folder: &str) -> Option<usize> {
    REDIS_LAYERS.iter().position(|name| *name == folder)
}

/// The module that a file holds, if the layout has a place for it.
fn module_of(file: &str) -> Option<Vec<String>> {
    let parts: Vec<_> = file.strip_suffix(".rs")?.split('/').collect();
    let fits = match parts[..] {
        ["lib"] => return Some(Vec::new()),
        ["redis", name] => redis_rank(name).is_none(),
        ["redis", folder, _, ..] => redis_rank(folder).is_some(),
        [folder, _, ..] => may_use(folder).is_some(),
        _ => false,
    };
    fits.then(|| parts.into_iter().filter(|part| *part != "mod").map(str::to_owned).collect())
}

/// A path as the source has it. A leading `::` is an empty first segment.
struct Mention {
    file: String,
    line: usize,
    module: Vec<String>,
    path: Vec<String>,
    in_test: bool,
}

impl Mention {
    /// The path from the crate's root, if it starts with `crate`, `self` or `super`.
    fn target(&self) -> Option<Vec<&str>> {
        let mut target: Vec<_> = self.module.iter().map(String::as_str).collect();
        for (index, segment) in self.path.iter().enumerate() {
            match segment.as_str() {
                "crate" => target.clear(),
                "super" => target.truncate(target.len().saturating_sub(1)),
                "self" => {}
                _ if index == 0 => return None,
                name => target.push(name),
            }
        }
        Some(target)
    }

    fn breach_of_order(&self, target: &[&str], in_test: bool) -> Option<String> {
        if target == ["seeded"] {
            return (!in_test).then(|| "only tests may use it".to_owned());
        }
        let from = self.module.first()?;
        // Anything else at the root is a re-export.
        let to = target.first().copied().filter(|name| may_use(name).is_some()).unwrap_or("api");
        if from != to {
            return (!may_use(from)?.contains(&to)).then(|| format!("{from}/ may not use {to}/"));
        }
        let rank = redis_rank(self.module.get(1).filter(|_| from == "redis")?)?;
        let from = REDIS_LAYERS[rank];
        match target.get(1).and_then(|name| redis_rank(name)) {
            Some(used) => (used > rank).then(|| format!("redis/{from}/ may not use redis/{}/", REDIS_LAYERS[used])),
            None => Some(format!("redis/{from}/ may not use the files directly in redis/")),
        }
    }

    fn breach_of_names(&self, in_test: bool) -> Option<String> {
        let folder = self.module.first().map_or("", String::as_str);
        let path: Vec<_> = self.path.iter().map(String::as_str).skip_while(|segment| segment.is_empty()).collect();
        let is_impure = matches!(path[..], ["tokio", ..] | ["std", "io" | "net" | "fs" | "thread", ..])
            || path.iter().any(|name| matches!(*name, "Instant" | "SystemTime"));
        let rule = match path[..] {
            ["tracing" | "metrics", ..] if folder != "driver" => "only driver/ may report",
            ["redis", ..] if folder != "redis" => "only redis/ may name the redis crate",
            _ if is_impure && folder == "machine" && !in_test => "machine/ has no I/O, clock or threads",
            _ => return None,
        };
        Some(rule.to_owned())
    }
}

#[derive(Default)]
struct Scan {
    file: String,
    module: Vec<String>,
    in_test: bool,
    mentions: Vec<Mention>,
    /// Those declared under `#[cfg(test)]`, which their own files do not show.
    test_modules: Vec<Vec<String>>,
}

fn extended(path: &[String], segment: &impl ToString) -> Vec<String> {
    [path, &[segment.to_string()]].concat()
}

impl Scan {
    fn note(&mut self, path: Vec<String>, at: proc_macro2::Span) {
        let (file, module) = (self.file.clone(), self.module.clone());
        self.mentions.push(Mention { file, line: at.start().line, module, path, in_test: self.in_test });
    }

    /// Outside an import, a lone word such as `metrics` or `self` is a variable.
    fn note_in_code(&mut self, path: Vec<String>, last: &Ident) {
        if path.len() > 1 || last.to_string().starts_with(char::is_uppercase) {
            self.note(path, last.span());
        }
    }

    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        match tree {
            UseTree::Path(path) => self.import(&extended(prefix, &path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.import(prefix, tree)),
            UseTree::Glob(glob) => self.note(extended(prefix, &"*"), glob.star_token.span),
            UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.note(if ident == "self" { prefix.to_vec() } else { extended(prefix, ident) }, ident.span());
            }
        }
    }

    /// Finds the paths in a macro's or an attribute's arguments, which syn leaves unparsed.
    fn tokens(&mut self, prefix: &[String], tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let mut path = prefix.to_vec();
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            rest = after;
            match (token, after) {
                (TokenTree::Ident(name), [TokenTree::Punct(first), TokenTree::Punct(second), after @ ..])
                    if first.as_char() == ':'
                        && first.spacing() == proc_macro2::Spacing::Joint
                        && second.as_char() == ':' =>
                {
                    path.push(name.to_string());
                    rest = after;
                    continue;
                }
                (TokenTree::Ident(name), _) => self.note_in_code(extended(&path, name), name),
                (TokenTree::Group(group), _) if group.delimiter() == Delimiter::Brace => {
                    self.tokens(&path, group.stream())
                }
                (TokenTree::Group(group), _) => self.tokens(&[], group.stream()),
                // A glob, or generic arguments.
                _ if path.len() > prefix.len() => self.note(extended(&path, token), token.span()),
                _ => {}
            }
            path.truncate(prefix.len());
        }
    }
}

/// A `#[cfg(test)]` is visited first, and lasts to the end of the node that bears it.
macro_rules! cfg_scopes {
    ($($method:ident: $node:ident),+) => {$(
        fn $method(&mut self, node: &syn::$node) {
            let outer = self.in_test;
            visit::$method(self, node);
            self.in_test = outer;
        }
    )+};
}

impl Visit<'_> for Scan {
    cfg_scopes!(visit_file: File, visit_item: Item, visit_impl_item: ImplItem, visit_trait_item: TraitItem);
    cfg_scopes!(visit_stmt: Stmt, visit_arm: Arm, visit_field: Field, visit_field_value: FieldValue, visit_variant: Variant);

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        let arguments = list.tokens.to_string().replace(' ', "");
        self.in_test |= list.path.is_ident("cfg") && (arguments == "test" || arguments.starts_with("all(test,"));
        self.visit_path(&list.path);
        self.tokens(&[], list.tokens.clone());
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        if self.in_test {
            self.test_modules.push(self.module.clone());
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        item.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        self.import(item.leading_colon.map(|_| String::new()).as_slice(), &item.tree);
    }

    fn visit_item_extern_crate(&mut self, item: &syn::ItemExternCrate) {
        self.note(vec![String::new(), item.ident.to_string()], item.ident.span());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|segment| segment.ident.to_string());
        let names = path.leading_colon.map(|_| String::new()).into_iter().chain(names).collect();
        self.note_in_code(names, &path.segments.last().unwrap().ident);
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        self.visit_path(&invocation.path);
        self.tokens(&[], invocation.tokens.clone());
    }

    /// `pub(in crate::redis)` uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// Every breach in these files, each given by its path under `src/` and its text.
fn breaches<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let (mut scan, mut breaches) = (Scan::default(), Vec::new());
    for (file, text) in files {
        let Some(module) = module_of(file) else {
            breaches.push(format!("{file}: outside the layout"));
            continue;
        };
        scan.file = file.to_owned();
        scan.module = module;
        scan.visit_file(&syn::parse_file(text).unwrap_or_else(|error| panic!("{file}: {error}")));
    }
    // In these files, `redis::` is the folder and not the crate.
    let importers = scan.mentions.iter().filter(|mention| mention.target().is_some_and(|target| target == ["redis"]));
    let importers: Vec<_> = importers.map(|mention| mention.file.as_str()).chain(["lib.rs"]).collect();
    for mention in &scan.mentions {
        let in_test = mention.in_test || scan.test_modules.iter().any(|module| mention.module.starts_with(module));
        let rule = match mention.target() {
            Some(target) => mention.breach_of_order(&target, in_test).or_else(|| mention.breach_of_names(in_test)),
            None if mention.path[0] == "redis" && importers.contains(&mention.file.as_str()) => None,
            None => mention.breach_of_names(in_test),
        };
        let Mention { file, line, path, .. } = mention;
        breaches.extend(rule.map(|rule| format!("{file}:{line}: `{}`: {rule}", path.join("::"))));
    }
    breaches
}

fn read_tree(root: &Path, path: &Path) -> Vec<(String, String)> {
    let name = path.strip_prefix(root).unwrap().to_str().unwrap();
    if path.is_file() {
        return vec![(name.to_owned(), String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned())];
    }
    let files: Vec<_> = fs::read_dir(path).unwrap().flat_map(|entry| read_tree(root, &entry.unwrap().path())).collect();
    // An empty folder must fit the layout too.
    if files.is_empty() { vec![(format!("{name}/mod.rs"), String::new())] } else { files }
}

#[test]
fn each_folder_uses_only_those_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("lock-core/src");
    let mut files = read_tree(&root, &root);
    files.sort();
    let breaches = breaches(files.iter().map(|(file, text)| (file.as_str(), text.as_str())));
    assert!(breaches.is_empty(), "in lock-core/src:\n{}", breaches.join("\n"));
}

#[test]
fn a_breach_names_its_file_line_and_path() {
    let found = breaches([("store/terms.rs", "use crate::{\n    store::Time,\n    machine::{Entry as E},\n};")]);
    assert_eq!(found, ["store/terms.rs:3: `crate::machine::Entry`: store/ may not use machine/"]);
}

#[test]
fn each_kind_of_breach_is_caught() {
    for (file, text, rule) in [
        ("engine.rs", "", "outside the layout"),
        ("net/mod.rs", "", "outside the layout"),
        ("redis/extra/mod.rs", "", "outside the layout"),
        ("api/notes.txt", "", "outside the layout"),
        ("call/a.rs", "use crate::LockError;", "call/ may not use api/"),
        ("call/a.rs", "fn f(_: Vec<crate::memory::Store>) {}", "may not use memory/"),
        ("driver/mod.rs", "use super::call::Plan;", "may not use call/"),
        ("driver/mod.rs", "use super::*;", "may not use api/"),
        ("machine/a.rs", "use self::super::super::driver::{self};", "may not use driver/"),
        ("machine/a.rs", "#[cfg(test)] mod tests { use super::super::super::memory::M; }", "may not use memory/"),
        ("memory/a.rs", "fn f() { assert!(g(crate::redis::X)); }", "may not use redis/"),
        ("redis/a.rs", "macro_rules! m { () => { use $crate::{store::A, machine::B}; } }", "may not use machine/"),
        ("redis/wire/a.rs", "use crate::redis::trust::T;", "may not use redis/trust/"),
        ("redis/conn/mod.rs", "use super::topology::T;", "may not use redis/topology/"),
        ("redis/topology/a.rs", "use super::super::RedisStore;", "directly in redis/"),
        ("store/a.rs", "#[cfg(test)] fn f() {} fn g() { crate::seeded(); }", "only tests"),
        ("machine/a.rs", "use std::{fmt, io};", "no I/O"),
        ("machine/a.rs", "#[cfg(not(test))] fn f() { ::std::thread::yield_now(); }", "no I/O"),
        ("machine/a.rs", "use tokio::sync::Notify;", "no I/O"),
        ("machine/a.rs", "struct S { #[cfg(test)] a: u8, at: Instant }", "no I/O"),
        ("machine/a.rs", "fn f() { dbg!(std::time::SystemTime::now()); }", "no I/O"),
        ("api/a.rs", "fn f() { tracing::warn!(\"x\"); }", "only driver/"),
        ("call/a.rs", "#[tracing::instrument] fn f() {}", "only driver/"),
        ("redis/a.rs", "use metrics as m;", "only driver/"),
        ("driver/a.rs", "use redis::Value;", "only redis/"),
        ("api/a.rs", "use crate::redis; fn f(_: ::redis::Value) {}", "only redis/"),
    ] {
        let found = breaches([(file, text)]);
        assert!(matches!(&found[..], [only] if only.contains(rule)), "{file}: {text}: {found:?}");
    }
}

#[test]
fn what_the_layers_allow_is_no_breach() {
    let found = breaches([
        ("lib.rs", "mod redis; pub use redis::Credentials; pub use crate::api::Locker;"),
        ("api/a.rs", "use crate::{LockError, memory::M, redis}; fn f(_: redis::Store) {}"),
        ("driver/a.rs", "use crate::machine::M; fn f() { tracing::warn!(\"crate::api::A\"); }"),
        (
            "machine/mod.rs",
            "/// See [`crate::Locker`].\npub(crate) fn f(metrics: u8) { g!(metrics); } #[cfg(test)] mod tests;",
        ),
        ("machine/tests/a.rs", "use std::time::Instant; fn f() { crate::seeded(); }"),
        ("store/mod.rs", "#[cfg(test)] mod tests { use super::*; p! { #![config(crate::seeded())] } }"),
        ("redis/mod.rs", "use self::topology::T; use redis::Value;"),
        ("redis/conn/a.rs", "use super::{B, super::wire::W}; pub(in crate::redis) fn f(_: crate::store::S) {}"),
    ]);
    assert_eq!(found, [""; 0]);
}
