//! Checks the options against each other and against the function. The first mistake is the only
//! one reported, since later ones often follow from it.

use std::fmt::Display;

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::{Error, Type};

use crate::parse::{Function, KeyCall, Keys, Length, Options, Setting, Shape, Template, closest};

/// Whether lock-core has its `serde` feature.
#[derive(Clone, Copy, PartialEq)]
pub enum Serde {
    Enabled,
    Disabled,
}

impl Serde {
    pub const IN_THIS_BUILD: Self = if cfg!(feature = "serde") { Self::Enabled } else { Self::Disabled };
}

/// Returns the keys, which are the one option that must be there.
pub fn attribute<'a>(options: &'a Options, function: &Function, serde: Serde) -> syn::Result<&'a Keys> {
    check_function(function)?;
    let keys = options.keys.as_ref().ok_or_else(|| {
        Error::new(
            Span::call_site(),
            "the lock needs a name: write one such as `#[distributed_lock(key = \"user:<uid>\")]`",
        )
    })?;
    let names: Vec<_> = function.names().iter().map(|name| name.unraw().to_string()).collect();
    for template in keys.value.templates() {
        check_placeholders(template, &names)?;
        check_foreign_placeholders(template, |name| names.iter().any(|known| known == name))?;
    }
    if let Keys::One(template) = &keys.value
        && let Some(collection) = template.collection()
    {
        let literal = template.literal.token();
        let message = format!("`{collection}` gives a key for each item: write `keys = [{literal}]`");
        return refuse(&template.literal, message);
    }
    check_modes(options, keys)?;
    check_replay(options, serde)?;
    check_holds(options)?;
    Ok(&keys.value)
}

pub fn key_call(call: &KeyCall) -> syn::Result<()> {
    // `key!` cannot see which variables exist. But a template with no placeholder has no need of
    // `key!`, so there `{name}` is surely meant as one.
    let has_no_placeholder = call.template.placeholders().next().is_none();
    check_foreign_placeholders(&call.template, |_| has_no_placeholder)
}

fn refuse<T>(at: impl quote::ToTokens, message: impl Display) -> syn::Result<T> {
    Err(Error::new_spanned(at, message))
}

fn check_function(function: &Function) -> syn::Result<()> {
    if let Some(constness) = function.signature.constness {
        return refuse(constness, "a `const fn` cannot take a lock: remove `const`");
    }
    if matches!(function.shape, Shape::Blocking) && function.declares_a_future() {
        return refuse(
            function.signature.fn_token,
            "the lock would be released before the returned future runs: write `async fn`, or \
             make the whole body one `async move { … }` block",
        );
    }
    if let never @ Type::Never(_) = function.output() {
        return refuse(never, "the call returns if its lock is busy or lost: write `Result<Infallible, LockError>`");
    }
    Ok(())
}

fn check_placeholders(template: &Template, names: &[String]) -> syn::Result<()> {
    let Some(unknown) = template.placeholders().find(|value| !names.contains(&value.root)) else {
        return Ok(());
    };
    let advice = if let Some(meant) = closest(&unknown.root, names) {
        let mut corrected = unknown.clone();
        corrected.root.clone_from(meant);
        format!("write `{corrected}`")
    } else if names.is_empty() {
        "add it to the function, or write a key with no placeholder".to_owned()
    } else {
        format!("start the placeholder with one of `{}`", names.join("`, `"))
    };
    let root = &unknown.root;
    refuse(&template.literal, format!("`{root}` is not a parameter of this function: {advice}"))
}

/// Refuses the placeholders of `format!` and of Spring, `{uid}` and `#uid`, which here are text.
fn check_foreign_placeholders(template: &Template, is_variable: impl Fn(&str) -> bool) -> syn::Result<()> {
    for text in template.texts() {
        for (at, opener) in text.match_indices(['{', '#']) {
            let rest = text[at + 1..].trim_start();
            let is_path = |c: char| unicode_ident::is_xid_continue(c) || c == '.';
            let rest = rest.strip_prefix("r#").unwrap_or(rest);
            let (path, after) = rest.split_at(rest.find(|c| !is_path(c)).unwrap_or(rest.len()));
            let root = path.split('.').next().unwrap_or(path);
            // In `{shop}:<shop>` the value is in the key, so the text is deliberate.
            let meant = format!("<{path}>");
            let is_in_key = template.placeholders().any(|value| value.to_string() == meant);
            let names_a_variable = !root.is_empty() && is_variable(root) && !is_in_key;
            // In `{uid:<uid>}` the brace closes after a placeholder, and is a cluster hash tag.
            let closes = after.trim_start().starts_with(['}', ':']) && after.contains('}');
            let message = match opener {
                "{" if rest.starts_with('}') => {
                    "`{}` is plain text here, so every call would share one lock: write the \
                     value's name in angle brackets, as in `<uid>`"
                        .to_owned()
                }
                "{" if names_a_variable && closes => format!(
                    "`{{{path}}}` is plain text here, so every call would share one lock: write \
                     `<{path}>`, or `{{<{path}>}}` to make the value a cluster hash tag"
                ),
                "#" if names_a_variable => {
                    format!("`#{path}` is plain text here, so every call would share one lock: write `<{path}>`")
                }
                _ => continue,
            };
            return refuse(&template.literal, message);
        }
    }
    Ok(())
}

fn check_modes(options: &Options, keys: &Setting<Keys>) -> syn::Result<()> {
    let shared = options.shared.as_ref().map(|shared| &shared.name);
    let permits = options.permits.as_ref().map(|permits| &permits.name);
    if let (Some(_), Some(permits)) = (shared, permits) {
        return refuse(
            permits,
            "`shared` admits any number of holders, and `permits` a fixed number: keep one of them",
        );
    }
    let Some(once) = &options.once else {
        return Ok(());
    };
    if let Keys::Several(_) = keys.value {
        return refuse(
            &once.name,
            "`once` marks one key as done, so it cannot go with `keys`: write one `key` that \
             names the whole job, or remove `once`",
        );
    }
    match shared.or(permits) {
        Some(mode) => refuse(
            &once.name,
            format!("`once` needs a lock with one holder at a time: remove `{mode}`, or remove `once`"),
        ),
        None => Ok(()),
    }
}

fn check_replay(options: &Options, serde: Serde) -> syn::Result<()> {
    match &options.replay {
        Some(replay) if options.once.is_none() => {
            refuse(&replay.name, "`replay` returns the value that `once` stored: write `once = \"24h\", replay`")
        }
        Some(replay) if serde == Serde::Disabled => refuse(
            &replay.name,
            "`replay` stores values with serde: add `features = [\"serde\"]` to lock-core in Cargo.toml",
        ),
        _ => Ok(()),
    }
}

fn check_holds(options: &Options) -> syn::Result<()> {
    if let (Some(min_hold), Some(max_hold)) = (&options.min_hold, &options.max_hold)
        && let (Length::Literal(min), Length::Literal(max)) = (&min_hold.value, &max_hold.value)
        && min > max
    {
        let max = humantime::format_duration(*max);
        let message = format!("`min_hold` is longer than `max_hold`: write at most \"{max}\", or raise `max_hold`");
        return refuse(&min_hold.name, message);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use syn::parse_quote;

    use super::*;

    // The snapshot tests cannot cover this: they are built with the feature.
    #[test]
    fn replay_names_the_feature_that_it_lacks() {
        let options: Options = parse_quote!(key = "pay", once = "1h", replay);
        assert!(check_replay(&options, Serde::Enabled).is_ok());
        let message = check_replay(&options, Serde::Disabled).unwrap_err().to_string();
        assert!(message.contains(r#"features = ["serde"]"#), "{message}");
    }
}
