//! `#[async_trait]` expands first, and has already moved the arguments into its future:
//!
//! ```text
//! async fn f(uid: u64, (a, b): Pair)
//!
//! fn f<'async_trait>(uid: u64, __arg1: Pair) -> … {
//!     Box::pin(async move { let uid = uid; let (a, b) = { let __arg1 = __arg1; __arg1 }; … })
//! }
//! ```

use proc_macro2::{Delimiter, Group};
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, Local, Pat, Stmt, parse_quote};

use super::{Function, Options, Parameter};

/// Gives the options the names in patterns back, and keeps a parameter that only they use from
/// being reported as unused.
pub fn recover_parameters(function: &mut Function, options: &Options) {
    let mut lifetimes = function.signature.generics.lifetimes();
    if !lifetimes.any(|parameter| parameter.lifetime.ident == "async_trait") {
        return;
    }
    let Ok(mut block) = syn::parse2::<Block>(function.body.to_token_stream()) else {
        return;
    };
    let parameters = &mut function.parameters;
    Rebindings { parameters, options }.visit_block_mut(&mut block);
    let statements = block.stmts;
    let span = function.body.span();
    function.body = Group::new(Delimiter::Brace, quote!(#(#statements)*));
    function.body.set_span(span);
}

struct Rebindings<'a> {
    parameters: &'a mut [Parameter],
    options: &'a Options,
}

impl VisitMut for Rebindings<'_> {
    fn visit_local_mut(&mut self, local: &mut Local) {
        // Another attribute, such as `#[instrument]`, may have put the `let`s one level down.
        visit_mut::visit_local_mut(self, local);
        let Some(init) = &local.init else { return };
        let Some(source) = moved_name(&init.expr) else {
            return;
        };
        let Some(parameter) = self.parameters.iter_mut().find(|parameter| is_name(&parameter.pattern, source)) else {
            return;
        };
        if matches!(*init.expr, Expr::Block(_)) && source.to_string().starts_with("__arg") {
            parameter.taken_apart(source.clone(), &local.pat);
        } else if !is_name(&local.pat, source) {
            return;
        }
        if parameter.is_used_by(self.options) {
            local.attrs.push(parse_quote!(#[allow(unused_variables)]));
        }
    }
}

/// The `name` of `name` or `{ …; name }`.
fn moved_name(value: &Expr) -> Option<&Ident> {
    match value {
        Expr::Path(name) => name.path.get_ident(),
        Expr::Block(block) => match block.block.stmts.last()? {
            Stmt::Expr(tail, None) => moved_name(tail),
            _ => None,
        },
        _ => None,
    }
}

fn is_name(pattern: &Pat, name: &Ident) -> bool {
    matches!(pattern, Pat::Ident(binding) if binding.ident == *name)
}
