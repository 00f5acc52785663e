//! A parameter other than `self`, and the names that its pattern binds.

use proc_macro2::Span;
use quote::format_ident;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FnArg, Ident, Pat, PatIdent, PatType, Signature, Type};

use super::{Options, Shape};

pub struct Parameter {
    /// Those that must follow the parameter into the body: `cfg` and `allow`.
    pub attributes: Vec<Attribute>,
    pub pattern: Pat,
    pub bindings: Vec<PatIdent>,
    pub passing: Passing,
}

/// How an argument gets into the body, so that all of it is dropped under the lock.
pub enum Passing {
    /// The pattern's names own all there is to drop, and are moved in one by one.
    ByName,
    /// The pattern leaves something behind (`_`, `..`, `ref`), so the argument is moved in whole,
    /// under this name, and taken apart there.
    Whole(Ident),
}

impl Parameter {
    pub fn list(signature: &Signature, shape: &Shape) -> Vec<Self> {
        let typed = signature.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(typed) => Some(typed),
            FnArg::Receiver(_) => None,
        });
        typed.enumerate().map(|(position, typed)| Self::new(position, typed, shape)).collect()
    }

    fn new(position: usize, typed: &PatType, shape: &Shape) -> Self {
        let survey = Survey::of(&typed.pat);
        // What an `async` block does not capture is dropped before its future can take the lock.
        let dropped_late = !matches!(*typed.ty, Type::Reference(_)) && !matches!(shape, Shape::Future { .. });
        let passing = if survey.leaves_something && dropped_late {
            Passing::Whole(format_ident!("argument_{position}", span = Span::mixed_site()))
        } else {
            Passing::ByName
        };
        let follows =
            |attribute: &&Attribute| ["cfg", "allow", "expect"].iter().any(|name| attribute.path().is_ident(name));
        Self {
            attributes: typed.attrs.iter().filter(follows).cloned().collect(),
            pattern: (*typed.pat).clone(),
            bindings: survey.bindings,
            passing,
        }
    }

    pub fn is_used_by(&self, options: &Options) -> bool {
        self.bindings.iter().any(|binding| options.mention(&binding.ident))
    }

    /// Records that the body takes the argument called `name` apart with `pattern`.
    pub(super) fn taken_apart(&mut self, name: Ident, pattern: &Pat) {
        self.bindings = Survey::of(pattern).bindings;
        self.pattern = pattern.clone();
        self.passing = Passing::Whole(name);
    }
}

#[derive(Default)]
struct Survey {
    bindings: Vec<PatIdent>,
    leaves_something: bool,
}

impl Survey {
    fn of(pattern: &Pat) -> Self {
        let mut survey = Self::default();
        survey.visit_pat_mut(&mut pattern.clone());
        survey
    }
}

impl VisitMut for Survey {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        // Alternatives bind the same names, and a macro hides its own.
        self.leaves_something |= matches!(pattern, Pat::Wild(_) | Pat::Or(_) | Pat::Macro(_));
        visit_mut::visit_pat_mut(self, pattern);
    }

    fn visit_pat_rest_mut(&mut self, _: &mut syn::PatRest) {
        self.leaves_something = true;
    }

    fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
        self.leaves_something |= binding.by_ref.is_some();
        self.bindings.push(binding.clone());
        visit_mut::visit_pat_ident_mut(self, binding);
    }
}
