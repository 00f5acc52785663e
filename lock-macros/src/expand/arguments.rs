//! Moves the arguments into the body, so that they are dropped under the lock, in their usual order.
//!
//! ```text
//! fn f(self, mut a: A, (b, _): (B, C))
//!
//! fn f(self, a: A, argument_1: (B, C)) {
//!     … move || {
//!         let _ = &self;
//!         let mut a = a;
//!         let mut argument_1 = argument_1;
//!         let (b, _) = argument_1;
//! ```

use proc_macro2::TokenStream;
use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FnArg, Meta, Pat, PatIdent, Signature, parse_quote};

use crate::parse::{Function, Options, Parameter, Passing, Shape};

pub fn signature(function: &Function) -> Signature {
    let mut signature = function.signature.clone();
    if let Shape::Future { .. } = function.shape {
        return signature;
    }
    let inputs = signature.inputs.iter_mut().filter_map(|input| match input {
        FnArg::Typed(typed) => Some(typed),
        FnArg::Receiver(_) => None,
    });
    for (input, parameter) in inputs.zip(&function.parameters) {
        input.attrs = input.attrs.iter().map(expect_to_allow).collect();
        match &parameter.passing {
            Passing::ByName => RemoveMut.visit_pat_mut(&mut input.pat),
            Passing::Whole(name) => *input.pat = parse_quote!(#name),
        }
    }
    signature
}

/// The statements that open the body.
pub fn move_in(function: &Function, options: &Options) -> TokenStream {
    // An `async` block captures what it needs, and capturing more could break its lifetime bound.
    if let Shape::Future { .. } = function.shape {
        return TokenStream::new();
    }
    // `self` cannot be rebound. Captured, it is dropped after the body's locals, as it should be.
    let receiver = function.signature.receiver().map(|receiver| {
        let receiver = receiver.self_token;
        quote!(let _ = &#receiver;)
    });
    let parameters = function.parameters.iter().map(|parameter| rebind(parameter, options));
    quote!(#receiver #(#parameters)*)
}

fn rebind(parameter: &Parameter, options: &Options) -> TokenStream {
    let Parameter { pattern, bindings, .. } = parameter;
    let mut statements = match &parameter.passing {
        Passing::ByName => bindings.iter().map(rebind_name).collect(),
        Passing::Whole(name) => vec![quote!(let mut #name = #name;), quote!(let #pattern = #name;)],
    };
    // A parameter that only the options use is not unused.
    let names = bindings.iter().map(|binding| &binding.ident);
    statements.extend(names.filter(|name| options.mention(name)).map(|name| quote!(let _ = &#name;)));
    let attributes = attributes(parameter);
    quote!(#(#attributes #statements)*)
}

fn rebind_name(binding: &PatIdent) -> TokenStream {
    let name = &binding.ident;
    let mutability = binding.mutability.filter(|_| binding.by_ref.is_none());
    let lints = name
        .to_string()
        .starts_with('_')
        .then(|| quote!(#[allow(clippy::used_underscore_binding, clippy::no_effect_underscore_binding)]));
    quote!(#lints let #mutability #name = #name;)
}

/// Lets an option's `value` see, as references, the names in patterns that only the body matches.
pub fn with_patterns_in_view(function: &Function, options: &Options, value: TokenStream) -> TokenStream {
    let used = function.parameters.iter().filter(|parameter| parameter.is_used_by(options));
    let views: Vec<_> = used
        .filter_map(|parameter| {
            let Passing::Whole(name) = &parameter.passing else {
                return None;
            };
            let mut pattern = parameter.pattern.clone();
            BindByReference.visit_pat_mut(&mut pattern);
            let attributes = attributes(parameter);
            Some(quote!(#attributes #[allow(unused_variables)] let #pattern = &#name;))
        })
        .collect();
    if views.is_empty() { value } else { quote!({ #(#views)* #value }) }
}

fn attributes(parameter: &Parameter) -> TokenStream {
    let attributes = parameter.attributes.iter().map(expect_to_allow);
    quote!(#(#attributes)*)
}

/// A parameter's attribute ends up in several places, and its lint fires in only one of them.
fn expect_to_allow(attribute: &Attribute) -> Attribute {
    match &attribute.meta {
        Meta::List(list) if list.path.is_ident("expect") => {
            let lints = &list.tokens;
            parse_quote!(#[allow(#lints)])
        }
        _ => attribute.clone(),
    }
}

struct RemoveMut;

impl VisitMut for RemoveMut {
    fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
        if binding.by_ref.is_none() {
            binding.mutability = None;
        }
        visit_mut::visit_pat_ident_mut(self, binding);
    }
}

/// Removes `ref`, `mut` and `&`, which a pattern cannot have when it is matched against a reference.
struct BindByReference;

impl VisitMut for BindByReference {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        while let Pat::Reference(reference) = pattern {
            *pattern = (*reference.pat).clone();
        }
        if let Pat::Ident(binding) = pattern {
            binding.by_ref = None;
            binding.mutability = None;
        }
        visit_mut::visit_pat_mut(self, pattern);
    }
}
