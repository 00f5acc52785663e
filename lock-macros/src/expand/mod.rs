//! Rewrites the function in place: no inner `fn`, no sibling item and no new bound.
//!
//! ```text
//! #[distributed_lock(key = "user:<uid>", ttl = "5s")]
//! async fn f(uid: u64) -> R { body }
//!
//! async fn f(uid: u64) -> R {
//!     let lock = Lock::__ambient(/* the key */).name("app::f").ttl(Duration::new(5, 0));
//!     let or_else = <R as CarriesLockError>::from_lock_error;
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
use syn::{Type, parse_quote_spanned};

use crate::parse::{Function, Keys, Options, Shape};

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
        let output = self.output();
        let lock = self.lock();
        let or_else = self.or_else(&output);
        let body = self.body(&output);
        let succeeded = quote_spanned!(span=> |output| #krate::__private::Returned(output).succeeded());
        // Only `replay` asks more of the output than `output` has already checked.
        let call_span = options.replay.as_ref().map_or(span, |replay| generated_at(replay.name.span()));
        let call = quote_spanned!(call_span=> lock.__call(async move #body, #succeeded));
        let awaited = quote_spanned!(span=> let or_else = #or_else; #call.await.unwrap_or_else(or_else));
        let run = match &function.shape {
            Shape::Async => awaited,
            Shape::Future { box_pin: None } => quote!(async move { #awaited }),
            Shape::Future { box_pin: Some(box_pin) } => quote!(#box_pin(async move { #awaited })),
            Shape::Blocking => {
                let refuse_a_future = options.or_else.as_ref().map(|_| {
                    let span = generated_at(function.output().span());
                    quote_spanned!(span=> #krate::__private::Returned(output).refuse_a_future();)
                });
                let succeeded = quote_spanned!(span=> |output| {
                    #refuse_a_future
                    #krate::__private::Returned(output).succeeded()
                });
                let call = quote_spanned!(call_span=> lock.__call_blocking(move || #body, #succeeded));
                quote_spanned!(span=> let or_else = #or_else; #call.unwrap_or_else(or_else))
            }
        };
        // A statement of its own, so that nothing borrowed for the key lives across an await.
        quote_spanned!(span=> let lock = #lock; #run)
    }

    /// The body's type, as it can be written inside the function.
    fn output(&self) -> Type {
        let mut output = self.function.output();
        InferImplTrait.visit_type_mut(&mut output);
        if self.options.once.is_none() || matches!(output, Type::Infer(_)) {
            return output;
        }
        // The same type if it is a `Result`. If not, one error, which silences those that follow.
        let krate = &self.krate;
        parse_quote_spanned!(output.span()=> <#output as #krate::__private::OnceResult>::Same)
    }

    /// A `FnOnce(LockError) -> output`. It is made before the arguments move into the body, so it
    /// can take clones of them.
    fn or_else(&self, output: &Type) -> TokenStream {
        let krate = &self.krate;
        match &self.options.or_else {
            Some(or_else) => {
                let handler = &or_else.value;
                let handler = quote!(#krate::__private::or_else::<#output, _>(#handler));
                arguments::with_patterns_in_view(self.function, self.options, handler)
            }
            None => quote!(<#output as #krate::__private::CarriesLockError>::from_lock_error),
        }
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

struct InferImplTrait;

impl VisitMut for InferImplTrait {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(opaque) => *ty = parse_quote_spanned!(opaque.impl_token.span=> _),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}
