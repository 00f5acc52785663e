//! The macros of `lock-core`, which re-exports them. Depend on that crate, not on this one.
//!
//! Each macro goes through `parse` (tokens to values), `validate` (the values against each other)
//! and `expand` (a key, the options and one call). No lock logic lives here.

mod expand;
mod parse;
mod validate;

use proc_macro::TokenStream;
use quote::quote;

use parse::{Function, KeyCall, Options};
use validate::Serde;

/// Runs a function under a distributed lock: acquires it, renews it while the body runs, and
/// releases it however the body ends.
///
/// ```
/// use lock_core::{LockError, distributed_lock};
///
/// #[distributed_lock(key = "appoint:<live_id>:<uid>", ttl = "5s")]
/// async fn appoint(live_id: u64, uid: u64) -> Result<u64, LockError> {
///     // No other call with this live_id and uid is running, in any process.
///     Ok(uid)
/// }
/// ```
///
/// It goes on any function or method with a body, `async` or plain. The function returns a
/// `Result<T, E>` with `E: From<LockError>`, or any type if it has `or_else`.
///
/// **`ttl` never turns renewal off.** It is how long a crashed holder blocks others. To limit how
/// long a body may run, use `max_hold`.
///
/// # Options
///
/// | option | meaning | default |
/// | --- | --- | --- |
/// | `key = "user:<uid>"` | the lock's name, as a template | required, or `keys` |
/// | `keys = ["acct:<from>", "sku:<skus[]>"]` | several locks, all or none | |
/// | `ttl = "5s"` | the lease, 100 ms to 24 h; always renewed | `"30s"` |
/// | `wait = "3s"` | how long to queue; `"0s"` is one attempt; `"forever"` outlasts an outage | `"3s"` |
/// | `or_else = expr` | a `FnOnce(LockError) -> ReturnType`, in place of `From` | |
/// | `on_lost = "finish"` | never pause or drop the body, and return its result | `"cancel"` |
/// | `once = "24h"` | after an `Ok`, repeats get `AlreadyDone` for this long | |
/// | `replay` | with `once` and feature `serde`: repeats get the stored `Ok` value | |
/// | `shared` | a read lock | |
/// | `permits = 8` | a semaphore, 1 to 1,024 | |
/// | `min_hold = "1m"` | the key stays taken this long, though the call returns at once | |
/// | `max_hold = "6s"` | the lease ends here, and the body is stopped as on a loss | |
/// | `locker = self.locks` | the `Locker` to use | `Locker::current()` |
/// | `crate = path` | where a renamed or re-exported `lock-core` is | `::lock_core` |
///
/// A duration is a literal such as `"500ms"` or `"1m 30s"`, checked at compile time, or any
/// `Duration` expression. Expressions may use the function's parameters.
///
/// # Templates
///
/// | write | for |
/// | --- | --- |
/// | `<uid>`, `<req.uid>`, `<id.0>`, `<self.tenant>` | a `Display` parameter, or a field of one |
/// | `<skus[]>`, `<order.lines[].sku>` | in `keys`: one key per item of a collection |
/// | `<id:raw>` | the value unescaped, to match another language's key |
/// | `<<`, `>>` | a literal `<` or `>` |
///
/// Values are percent-encoded where they could be mistaken for the template's own text, so
/// different arguments never give the same key. Two placeholders need punctuation between them.
///
/// # Cancellation
///
/// If the lease is lost, an `async` body is dropped at its next `.await` and the call returns
/// `LockError::Lost`. A plain body runs to its end, and the loss is reported then. Either way the
/// body and its arguments are dropped before the lock is released.
#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    lock_function(options, item.clone())
        .unwrap_or_else(|error| {
            // The item stays, so that its callers report no errors of their own.
            let error = error.into_compile_error();
            let item = proc_macro2::TokenStream::from(item);
            quote!(#error #[allow(unused_variables)] #item)
        })
        .into()
}

/// What `lock_core::key!` calls, with its own `$crate` before the template.
#[doc(hidden)]
#[proc_macro]
pub fn key(input: TokenStream) -> TokenStream {
    build_key(input).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn lock_function(options: TokenStream, item: TokenStream) -> syn::Result<proc_macro2::TokenStream> {
    let options: Options = syn::parse(options)?;
    let function = Function::new(item.into(), &options)?;
    let keys = validate::attribute(&options, &function, Serde::IN_THIS_BUILD)?;
    Ok(expand::attribute(keys, &options, &function))
}

fn build_key(input: TokenStream) -> syn::Result<proc_macro2::TokenStream> {
    let call: KeyCall = syn::parse(input)?;
    validate::key_call(&call)?;
    Ok(expand::key_call(&call))
}
