//! Tokens to values. Whatever can be judged from one option alone is judged here.

mod async_trait;
mod duration;
mod function;
mod options;
mod parameter;
mod template;

use proc_macro2::TokenTree;
use syn::parse::{Parse, ParseStream};
use syn::{LitStr, Token};

pub use duration::{Length, Wait};
pub use function::{Function, Shape};
pub use options::{Keys, OnLost, Options, Setting};
pub use parameter::{Parameter, Passing};
pub use template::{Escaping, Part, Placeholder, Step, Template};

/// The input of `key!`.
pub struct KeyCall {
    pub krate: TokenTree,
    pub template: Template,
}

impl Parse for KeyCall {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        const USAGE: &str = "`key!` takes one string literal, which names the variables it uses: \
                             write `key!(\"user:<uid>\")`";
        let krate = input.parse()?;
        let literal: LitStr = input.parse().map_err(|error| syn::Error::new(error.span(), USAGE))?;
        input.parse::<Option<Token![,]>>()?;
        if !input.is_empty() {
            return Err(input.error(USAGE));
        }
        let template = Template::new(literal)?;
        Ok(Self { krate, template })
    }
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn closest<T: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&typed, name.as_ref()), name))
        .filter(|(distance, _)| *distance <= typed.len().div_ceil(3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}
