//! Rewrites the function in place: no inner `fn`, no sibling item and no new bound.
//!
//! ```text
//! #[distributed_lock(key = "user:<uid>", ttl = "5s")]
//! async fn f(uid: u64) -> R { body }
//!
//! async fn f(uid: u64) -> R {
//!     let lock = Lock::__ambient(/* the key */).name("app::f").ttl(Duration::new(5, 0));
//!     let or_else: fn(_) -> _ = <R as CarriesLockError>::from_lock_error;
//!     lock.__call(async move { let uid = uid; body }, /* is it Ok? */).await.unwrap_or_else(or_else)
//! }
//! ```

mod arguments;
mod key;
mod lock;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Ident, Type, parse_quote_spanned};

use crate::parse::{Function, Keys, Options, Setting, Shape};

pub use key::key_call;

pub fn attribute(keys: &Keys, options: &Options, function: &Function) -> TokenStream {
    let Function { outer_attributes, visibility, defaultness, inner_attributes, .. } = function;
    let krate = match &options.krate {
        Some(path) => path.value.to_token_stream(),
        None => quote!(::lock_core),
    };
    let expansion = Expansion { krate, keys, options, function };
    let signature = arguments::signature(function);
    let statements = expansion.statements();
    // The user's own braces, so that the compiler treats the function as theirs, and lints it.
    let block = quote_spanned!(function.braces=> { #(#inner_attributes)* #statements });
    quote!(#(#outer_attributes)* #visibility #defaultness #signature #block)
}

/// A span for generated code: hidden from the user's names, with errors shown at `location`.
fn generated_at(location: Span) -> Span {
    Span::mixed_site().located_at(location)
}

struct Expansion<'a> {
    krate: TokenStream,
    keys: &'a Keys,
    options: &'a Options,
    function: &'a Function,
}

impl Expansion<'_> {
    fn statements(&self) -> TokenStream {
        let Self { krate, function, options, .. } = self;
        let span = Span::mixed_site();
        let mut output = function.output();
        let mut holes = Holes::default();
        holes.visit_type_mut(&mut output);

        let mut lock = self.lock();
        // A type with holes cannot be checked ahead of the body, and is left to lock-core's bounds.
        if let Some(option) = self.option_that_needs_a_result().filter(|_| !holes.found) {
            lock = quote!(#krate::__private::Returning::<#output>::#option(#lock));
        }
        let or_else = self.or_else(&output);
        let body = self.body(&output);
        let succeeded = quote_spanned!(span=> #krate::__private::Returned(output).succeeded());
        let awaited = quote_spanned!(span=>
            #or_else
            lock.__call(async move #body, |output| #succeeded).await.unwrap_or_else(or_else)
        );
        let run = match &function.shape {
            Shape::Async => awaited,
            Shape::Future { box_pin: None } => quote!(async move { #awaited }),
            Shape::Future { box_pin: Some(box_pin) } => quote!(#box_pin(async move { #awaited })),
            Shape::Blocking => {
                // Without `or_else` the output is a `Result`, so it is no future.
                let refuse_a_future = options.or_else.as_ref().map(|_| {
                    let span = generated_at(output.span());
                    quote_spanned!(span=> #krate::__private::Returned(output).kind().refuse_a_future();)
                });
                quote_spanned!(span=>
                    #or_else
                    lock.__call_blocking(move || #body, |output| { #refuse_a_future #succeeded }).unwrap_or_else(or_else)
                )
            }
        };
        // A statement of its own, so that nothing borrowed for the key lives across an await.
        quote_spanned!(span=> let lock = #lock; #run)
    }

    fn option_that_needs_a_result(&self) -> Option<&Ident> {
        let Options { once, replay, .. } = self.options;
        replay.as_ref().map(|replay| &replay.name).or(once.as_ref().map(|once| &once.name))
    }

    /// Declares `or_else`, a `FnOnce(LockError) -> output`. It is made before the arguments move
    /// into the body, so it can take clones of them.
    fn or_else(&self, output: &Type) -> TokenStream {
        let krate = &self.krate;
        if let Some(Setting { value, .. }) = &self.options.or_else {
            let handler = quote!(#krate::__private::or_else::<#output, _>(#value));
            let handler = arguments::with_patterns_in_view(self.function, self.options, handler);
            return quote_spanned!(Span::mixed_site()=> let or_else = #handler;);
        }
        // Inferred from the call, so that an output which `once` refuses is not refused twice.
        let output = match self.options.once {
            Some(_) => quote_spanned!(output.span()=> _),
            None => output.to_token_stream(),
        };
        // As a pointer, its bound is checked here and nowhere else.
        quote_spanned!(Span::mixed_site()=>
            let or_else: fn(_) -> _ = <#output as #krate::__private::CarriesLockError>::from_lock_error;
        )
    }

    fn body(&self, output: &Type) -> TokenStream {
        let arguments = arguments::move_in(self.function, self.options);
        let body = &self.function.body;
        // The `return` is never taken. It gives the block its type, so `?` and coercions infer.
        // The `let` drops the temporaries of the body's last expression before the arguments.
        quote_spanned!(Span::mixed_site()=> {
            if let ::core::option::Option::Some(output) = ::core::option::Option::None::<#output> {
                return output;
            }
            #arguments
            let output: #output = #body;
            #[allow(unreachable_code)]
            output
        })
    }
}

/// Replaces each `impl Trait`, which cannot be written inside a function, with `_`.
#[derive(Default)]
struct Holes {
    found: bool,
}

impl VisitMut for Holes {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        if let Type::ImplTrait(opaque) = ty {
            *ty = parse_quote_spanned!(opaque.impl_token.span=> _);
        }
        self.found |= matches!(ty, Type::Infer(_));
        visit_mut::visit_type_mut(self, ty);
    }
}
