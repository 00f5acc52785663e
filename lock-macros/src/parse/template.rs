//! Key templates: `"appoint:<live_id>:<req.uid>"`.
//!
//! Why different values give different keys: a value is written with its separator escaped, and
//! the text between it and that separator has none either. So, reading from the left, the first
//! separator marks where each value ends. An escape is `%` and hex digits, which is why neither
//! `%` nor a letter or digit can be a separator.

use std::fmt;

use syn::LitStr;

const MAX_KEY_BYTES: usize = 4096;

pub struct Template {
    pub literal: LitStr,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
    Value(Placeholder),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placeholder {
    /// The variable, without any `r#`.
    pub root: String,
    pub steps: Vec<Step>,
    pub escaping: Escaping,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Field(String),
    Index(u32),
    EachItem,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Escaping {
    Escaped { separator: Option<char> },
    Raw,
}

impl Template {
    pub fn new(literal: LitStr) -> syn::Result<Self> {
        match parse(&literal.value()) {
            Ok(parts) => Ok(Self { literal, parts }),
            Err(message) => Err(syn::Error::new(literal.span(), message)),
        }
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        placeholders(&self.parts)
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        texts(&self.parts)
    }

    /// The first placeholder that walks a collection. Any others walk the same one.
    pub fn collection(&self) -> Option<&Placeholder> {
        self.placeholders().find(|value| value.walk().is_some())
    }
}

impl Placeholder {
    /// The steps that lead to the collection, and those that lead on from each of its items.
    pub fn walk(&self) -> Option<(&[Step], &[Step])> {
        let at = self.steps.iter().position(|step| *step == Step::EachItem)?;
        Some((&self.steps[..at], &self.steps[at + 1..]))
    }
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.root)?;
        for step in &self.steps {
            match step {
                Step::Field(name) => write!(f, ".{name}")?,
                Step::Index(index) => write!(f, ".{index}")?,
                Step::EachItem => f.write_str("[]")?,
            }
        }
        f.write_str(match self.escaping {
            Escaping::Escaped { .. } => ">",
            Escaping::Raw => ":raw>",
        })
    }
}

fn placeholders(parts: &[Part]) -> impl Iterator<Item = &Placeholder> {
    parts.iter().filter_map(|part| match part {
        Part::Value(value) => Some(value),
        Part::Text(_) => None,
    })
}

fn texts(parts: &[Part]) -> impl Iterator<Item = &str> {
    parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(text.as_str()),
        Part::Value(_) => None,
    })
}

fn parse(template: &str) -> Result<Vec<Part>, String> {
    let mut parts = split(template)?;
    assign_separators(&mut parts)?;
    check_key_limits(&parts)?;
    check_one_collection(&parts)?;
    Ok(parts)
}

fn split(template: &str) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    let mut chars = template.chars();
    while let Some(next) = chars.next() {
        match next {
            '<' | '>' if chars.as_str().starts_with(next) => {
                chars.next();
            }
            '<' => {
                let (inside, rest) = chars
                    .as_str()
                    .split_once('>')
                    .filter(|(inside, _)| !inside.contains('<'))
                    .ok_or("a `<` is never closed: write `<name>`, or `<<` for a literal `<`")?;
                parts.push(Part::Value(placeholder(inside)?));
                chars = rest.chars();
                continue;
            }
            '>' => {
                return Err("a `>` closes nothing: write `<name>`, or `>>` for a literal `>`".into());
            }
            _ => {}
        }
        match parts.last_mut() {
            Some(Part::Text(text)) => text.push(next),
            _ => parts.push(Part::Text(next.into())),
        }
    }
    Ok(parts)
}

fn placeholder(inside: &str) -> Result<Placeholder, String> {
    let shown = inside.escape_debug();
    let (path, modifier) = match inside.split_once(':') {
        Some((path, modifier)) => (path, Some(modifier.trim())),
        None => (inside, None),
    };
    let (root, steps) = path_of(path).ok_or_else(|| {
        format!(
            "`<{shown}>` is not a placeholder: write a name and its fields, as in `<uid>`, \
             `<req.uid>`, `<id.0>` or `<skus[]>`; it cannot call or compute"
        )
    })?;
    let escaping = match modifier {
        None => Escaping::Escaped { separator: None },
        Some("raw") => Escaping::Raw,
        Some(_) => {
            let path = path.trim();
            return Err(format!(
                "`<{shown}>` has an unknown modifier: write `<{path}>`, or `<{path}:raw>` to \
                 leave the value unescaped"
            ));
        }
    };
    Ok(Placeholder { root, steps, escaping })
}

fn path_of(path: &str) -> Option<(String, Vec<Step>)> {
    let mut root = None;
    let mut steps = Vec::new();
    for segment in path.split('.').map(str::trim) {
        let name = segment.trim_end_matches("[]");
        if root.is_none() {
            root = Some(if name == "self" { name } else { identifier(name)? });
        } else if name.starts_with(|first: char| first.is_ascii_digit()) {
            // `u32::MAX` is the one index that `syn::Index` refuses.
            steps.push(Step::Index(name.parse().ok().filter(|at| *at < u32::MAX)?));
        } else {
            steps.push(Step::Field(identifier(name)?.to_owned()));
        }
        steps.extend(segment.matches("[]").map(|_| Step::EachItem));
    }
    Some((root?.to_owned(), steps))
}

/// The name without its `r#`, if a variable or field can have it.
fn identifier(name: &str) -> Option<&str> {
    let name = name.strip_prefix("r#").unwrap_or(name);
    let valid = name.starts_with(|first| first == '_' || unicode_ident::is_xid_start(first))
        && name.chars().all(unicode_ident::is_xid_continue)
        && !matches!(name, "_" | "self" | "Self" | "super" | "crate");
    valid.then_some(name)
}

fn assign_separators(parts: &mut [Part]) -> Result<(), String> {
    let mut rest = parts;
    while let Some((part, following)) = rest.split_first_mut() {
        if let Part::Value(value) = part {
            let found = match following.first() {
                Some(Part::Text(text)) => text.chars().find(|c| !c.is_alphanumeric() && *c != '%'),
                _ => None,
            };
            if let (None, Some(next)) = (found, placeholders(following).next()) {
                return Err(format!(
                    "`{value}` and `{next}` need punctuation other than `%` between them, or \
                     different values could give the same key: write `{value}:{next}`"
                ));
            }
            if let Escaping::Escaped { separator } = &mut value.escaping {
                *separator = found;
            }
        }
        rest = following;
    }
    Ok(())
}

fn check_key_limits(parts: &[Part]) -> Result<(), String> {
    let reserved = match parts {
        [] => return Err("the key is empty: write a name such as `\"user:<uid>\"`".into()),
        // A value that starts with an escape would supply the second `%`.
        [Part::Text(text), Part::Value(_), ..] if text == "%" => true,
        [Part::Text(text), ..] => text.starts_with("%%"),
        [Part::Value(_), ..] => false,
    };
    if reserved {
        return Err("keys that start with `%%` are reserved, and this one could: start it with \
                    a name, as in `\"user:<uid>\"`"
            .into());
    }
    if texts(parts).map(str::len).sum::<usize>() > MAX_KEY_BYTES {
        return Err(format!("a key is at most {MAX_KEY_BYTES} bytes: shorten this one"));
    }
    Ok(())
}

fn check_one_collection(parts: &[Part]) -> Result<(), String> {
    let mut first = None;
    for value in placeholders(parts) {
        let Some((to_collection, from_item)) = value.walk() else {
            continue;
        };
        let collection = (&value.root, to_collection);
        if from_item.contains(&Step::EachItem) || *first.get_or_insert(collection) != collection {
            return Err(format!(
                "`{value}` walks a second collection, and a template can walk only one: write a \
                 template for each, or pass the items as one flat collection"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
#[path = "template_tests.rs"]
mod tests;
