//! A template, as code that writes the key.
//!
//! ```text
//! "a:<id>/b"    KeyBuilder::new("a:<id>/b").text("a:").escaped(&id, Some('/')).text("/b").finish()
//! ```

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Ident, Index};

use super::generated_at;
use crate::parse::{Escaping, KeyCall, Part, Placeholder, Step, Template};

pub fn key_call(call: &KeyCall) -> TokenStream {
    let KeyCall { krate, template } = call;
    let code = KeyCode { krate: &krate.to_token_stream(), parameters: &[] };
    match template.collection() {
        Some(_) => code.several(std::slice::from_ref(template)),
        None => code.one(template),
    }
}

pub struct KeyCode<'a> {
    pub krate: &'a TokenStream,
    /// A name that is not among these is looked up where the template was written.
    pub parameters: &'a [Ident],
}

impl KeyCode<'_> {
    /// An expression of type `Key`.
    pub fn one(&self, template: &Template) -> TokenStream {
        let krate = self.krate;
        let text = template.literal.value();
        let parts = template.parts.iter().map(|part| match part {
            Part::Text(text) => quote!(.text(#text)),
            Part::Value(value) => self.write_value(value, template.literal.span()),
        });
        quote!(#krate::__private::KeyBuilder::new(#text) #(#parts)* .finish())
    }

    /// An expression of type `Vec<Key>`, in the order written.
    pub fn several(&self, templates: &[Template]) -> TokenStream {
        let span = Span::mixed_site();
        let pushes = templates.iter().map(|template| {
            let key = self.one(template);
            let push = quote_spanned!(span=> keys.push(#key););
            let Some((value, (steps, _))) = template.collection().and_then(|value| Some((value, value.walk()?))) else {
                return push;
            };
            let at = template.literal.span();
            let collection = follow(&self.variable(&value.root, at), steps, at);
            quote_spanned!(generated_at(at)=> for item in #collection.iter() { #push })
        });
        let count = templates.len();
        quote_spanned!(span=> {
            let mut keys = ::std::vec::Vec::with_capacity(#count);
            #(#pushes)*
            keys
        })
    }

    fn write_value(&self, value: &Placeholder, at: Span) -> TokenStream {
        let span = generated_at(at);
        let place = match value.walk() {
            Some((_, from_item)) => follow(&Ident::new("item", span), from_item, at),
            None => follow(&self.variable(&value.root, at), &value.steps, at),
        };
        match value.escaping {
            Escaping::Escaped { separator: Some(separator) } => {
                quote_spanned!(span=> .escaped(&#place, ::core::option::Option::Some(#separator)))
            }
            Escaping::Escaped { separator: None } => {
                quote_spanned!(span=> .escaped(&#place, ::core::option::Option::None))
            }
            Escaping::Raw => quote_spanned!(span=> .raw(&#place)),
        }
    }

    fn variable(&self, name: &str, at: Span) -> Ident {
        // The parameter's own hygiene, since a `macro_rules!` may have written it or the template.
        let parameter = self.parameters.iter().find(|parameter| parameter.unraw() == name);
        let span = parameter.map_or(at, |parameter| parameter.span().located_at(at));
        match name {
            "self" => Ident::new(name, span),
            _ => Ident::new_raw(name, span),
        }
    }
}

fn follow(root: &Ident, steps: &[Step], at: Span) -> TokenStream {
    let span = generated_at(at);
    let fields = steps.iter().filter_map(|step| match *step {
        Step::Field(ref name) => Some(Ident::new_raw(name, span).into_token_stream()),
        Step::Index(index) => Some(Index { index, span }.into_token_stream()),
        Step::EachItem => None,
    });
    quote_spanned!(span=> #root #(.#fields)*)
}
