//! The attribute's arguments.

use proc_macro2::TokenTree;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Path, Token};

use super::duration::{HOLD, Length, TTL, Wait};
use super::{Template, closest};

const MAX_KEYS: usize = 1024;
const MAX_PERMITS: u32 = 1024;

/// Every option, with an example of it.
const OPTIONS: [(&str, &str); 14] = [
    ("key", r#"key = "user:<uid>""#),
    ("keys", r#"keys = ["acct:<from>", "acct:<to>"]"#),
    ("ttl", r#"ttl = "30s""#),
    ("wait", r#"wait = "3s""#),
    ("or_else", "or_else = |error| ..."),
    ("on_lost", r#"on_lost = "finish""#),
    ("once", r#"once = "24h""#),
    ("replay", "replay"),
    ("shared", "shared"),
    ("permits", "permits = 8"),
    ("min_hold", r#"min_hold = "1m""#),
    ("max_hold", r#"max_hold = "1m""#),
    ("locker", "locker = self.locks"),
    ("crate", "crate = my_locks"),
];

#[derive(Default)]
pub struct Options {
    pub keys: Option<Setting<Keys>>,
    pub ttl: Option<Setting<Length>>,
    pub wait: Option<Setting<Wait>>,
    pub or_else: Option<Setting<Expr>>,
    pub on_lost: Option<Setting<OnLost>>,
    pub once: Option<Setting<Length>>,
    pub replay: Option<Setting<()>>,
    pub shared: Option<Setting<()>>,
    pub permits: Option<Setting<Expr>>,
    pub min_hold: Option<Setting<Length>>,
    pub max_hold: Option<Setting<Length>>,
    pub locker: Option<Setting<Expr>>,
    pub krate: Option<Setting<Path>>,
    /// Every token of every value, to tell which parameters the options use.
    value_tokens: Vec<TokenTree>,
}

/// An option as written. Errors about it point at `name`.
pub struct Setting<T> {
    pub name: Ident,
    pub value: T,
}

pub enum Keys {
    One(Template),
    Several(Vec<Template>),
}

pub enum OnLost {
    Cancel,
    Finish,
}

impl Keys {
    pub fn templates(&self) -> &[Template] {
        match self {
            Self::One(template) => std::slice::from_ref(template),
            Self::Several(templates) => templates,
        }
    }
}

impl Parse for Options {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let mut options = Self::default();
        while !input.is_empty() {
            options.parse_one(input)?;
            if !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                return Err(input.error("options are separated by commas: write `,` before this"));
            }
        }
        Ok(options)
    }
}

impl Options {
    /// Whether a key or an expression seems to use the variable `name`.
    pub fn mention(&self, name: &Ident) -> bool {
        let name = name.unraw().to_string();
        let mut templates = self.keys.iter().flat_map(|keys| keys.value.templates());
        templates.any(|template| template.placeholders().any(|value| value.root == name))
            || self.value_tokens.iter().any(|token| mentions(token, &name))
    }

    fn parse_one(&mut self, input: ParseStream) -> syn::Result<()> {
        if let Some(template) = input.parse::<Option<LitStr>>()? {
            let message = format!("name this option: write `key = {}`", template.token());
            return Err(Error::new(template.span(), message));
        }
        let name = Ident::parse_any(input)
            .map_err(|error| Error::new(error.span(), "expected an option, such as `ttl = \"30s\"`"))?;
        let option = name.to_string();
        let mut value = || {
            let value = parse_value(&name, input)?;
            self.value_tokens.extend(value.to_token_stream());
            Ok::<_, Error>(value)
        };
        match option.as_str() {
            "key" => set(&mut self.keys, &name, one_key(value()?)?),
            "keys" => set(&mut self.keys, &name, several_keys(value()?)?),
            "ttl" => set(&mut self.ttl, &name, Length::new(&option, value()?, &TTL)?),
            "wait" => set(&mut self.wait, &name, Wait::new(value()?)?),
            "or_else" => set(&mut self.or_else, &name, value()?),
            "on_lost" => set(&mut self.on_lost, &name, on_lost(&value()?)?),
            "once" => set(&mut self.once, &name, Length::new(&option, value()?, &HOLD)?),
            "replay" => set(&mut self.replay, &name, no_value(&name, input)?),
            "shared" => set(&mut self.shared, &name, no_value(&name, input)?),
            "permits" => set(&mut self.permits, &name, permits(value()?)?),
            "min_hold" => set(&mut self.min_hold, &name, Length::new(&option, value()?, &HOLD)?),
            "max_hold" => set(&mut self.max_hold, &name, Length::new(&option, value()?, &HOLD)?),
            "locker" => set(&mut self.locker, &name, value()?),
            "crate" => set(&mut self.krate, &name, crate_path(value()?)?),
            _ => Err(Error::new(name.span(), unknown(&option))),
        }
    }
}

fn mentions(token: &TokenTree, name: &str) -> bool {
    match token {
        TokenTree::Ident(ident) => ident.unraw() == name,
        TokenTree::Group(group) => group.stream().into_iter().any(|token| mentions(&token, name)),
        // A format string, as in `format!("{uid} is busy")`.
        TokenTree::Literal(text) => text.to_string().contains(&format!("{{{name}")),
        TokenTree::Punct(_) => false,
    }
}

fn set<T>(slot: &mut Option<Setting<T>>, name: &Ident, value: T) -> syn::Result<()> {
    let name = name.clone();
    let message = match slot {
        None => {
            *slot = Some(Setting { name, value });
            return Ok(());
        }
        Some(first) if first.name == name && name != "key" => {
            format!("`{name}` is given twice: remove one")
        }
        Some(_) => "several keys go in one list: write `keys = [\"…\", \"…\"]` alone".to_owned(),
    };
    Err(Error::new(name.span(), message))
}

fn example(option: &str) -> &str {
    let known = OPTIONS.iter().find(|(name, _)| *name == option);
    known.map_or(option, |(_, example)| example)
}

fn unknown(option: &str) -> String {
    let names = OPTIONS.map(|(name, _)| name);
    // The first arms are what other lock libraries call these options.
    let meant = match option.to_lowercase().replace('_', "").as_str() {
        "name" => Some("key"),
        "expire" | "expiry" | "lease" | "leasetime" => Some("ttl"),
        "timeout" | "acquiretimeout" | "waittime" => Some("wait"),
        "fallback" | "failstrategy" => Some("or_else"),
        "lockatleastfor" => Some("min_hold"),
        "lockatmostfor" => Some("max_hold"),
        _ => closest(option, names),
    };
    match meant {
        Some(meant) => format!("unknown option `{option}`: write `{meant}`, as in `{}`", example(meant)),
        None => format!("unknown option `{option}`: write one of {}", names.join(", ")),
    }
}

fn parse_value(name: &Ident, input: ParseStream) -> syn::Result<Expr> {
    let has_equals = input.parse::<Option<Token![=]>>()?.is_some();
    if !has_equals || input.is_empty() || input.peek(Token![,]) {
        let option = name.to_string();
        let message = format!("`{option}` needs a value: write `{}`", example(&option));
        return Err(Error::new(name.span(), message));
    }
    input.parse().map(ungroup)
}

fn no_value(name: &Ident, input: ParseStream) -> syn::Result<()> {
    if input.peek(Token![=]) {
        let message = format!("`{name}` takes no value: write `{name}` alone, or leave it out");
        return Err(Error::new(name.span(), message));
    }
    Ok(())
}

/// Looks through the invisible group around a `macro_rules!` fragment.
fn ungroup(value: Expr) -> Expr {
    match value {
        Expr::Group(group) => ungroup(*group.expr),
        other => other,
    }
}

fn string(value: &Expr) -> Option<&LitStr> {
    match value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text),
        _ => None,
    }
}

fn template(value: Expr) -> syn::Result<Template> {
    let value = ungroup(value);
    let literal = string(&value).ok_or_else(|| {
        Error::new_spanned(
            &value,
            "a key is a string literal that names parameters: write one such as `\"user:<uid>\"`",
        )
    })?;
    Template::new(literal.clone())
}

fn one_key(value: Expr) -> syn::Result<Keys> {
    if let Expr::Array(list) = &value {
        return Err(Error::new_spanned(list, "`key` takes one template: write `keys = [...]`"));
    }
    template(value).map(Keys::One)
}

fn several_keys(value: Expr) -> syn::Result<Keys> {
    let message = match value {
        Expr::Array(list) if (1..=MAX_KEYS).contains(&list.elems.len()) => {
            let templates: syn::Result<_> = list.elems.into_iter().map(template).collect();
            return templates.map(Keys::Several);
        }
        _ => format!("`keys` takes a list of 1 to {MAX_KEYS} templates: write `{}`", example("keys")),
    };
    Err(Error::new_spanned(value, message))
}

fn on_lost(value: &Expr) -> syn::Result<OnLost> {
    match string(value).map(LitStr::value).as_deref().map(str::trim) {
        Some("cancel") => Ok(OnLost::Cancel),
        Some("finish") => Ok(OnLost::Finish),
        _ => Err(Error::new_spanned(
            value,
            "write `on_lost = \"cancel\"` to drop the body when its lock is lost, or \
             `on_lost = \"finish\"` to let it run on",
        )),
    }
}

fn permits(value: Expr) -> syn::Result<Expr> {
    let valid = match &value {
        Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => {
            number.base10_parse().is_ok_and(|count: u32| (1..=MAX_PERMITS).contains(&count))
        }
        Expr::Lit(_) => false,
        Expr::Unary(unary) => !matches!(unary.op, syn::UnOp::Neg(_)),
        _ => true,
    };
    if valid {
        return Ok(value);
    }
    let message = format!("`permits` is a number from 1 to {MAX_PERMITS}: write one such as `permits = 8`");
    Err(Error::new_spanned(value, message))
}

fn crate_path(value: Expr) -> syn::Result<Path> {
    match value {
        Expr::Path(path) if path.qself.is_none() => Ok(path.path),
        _ => {
            Err(Error::new_spanned(value, "`crate` takes a path, without quotes: write one such as `crate = my_locks`"))
        }
    }
}
