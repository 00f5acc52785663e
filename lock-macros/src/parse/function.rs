//! The annotated function. Its body stays unparsed, so a half-typed one is the compiler's to
//! report, and a long one costs nothing here.

use proc_macro2::{Delimiter, Group, Span, TokenStream};
use syn::parse::{Parse, ParseStream, Parser};
use syn::{
    Attribute, Error, GenericArgument, Ident, Path, PathArguments, ReturnType, Signature, Token, Type, TypeParamBound,
    Visibility, braced, parenthesized, parse_quote_spanned, token,
};

use super::{Options, Parameter, async_trait};

pub struct Function {
    pub outer_attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub defaultness: Option<Token![default]>,
    pub signature: Signature,
    pub braces: Span,
    pub inner_attributes: Vec<Attribute>,
    pub parameters: Vec<Parameter>,
    pub shape: Shape,
    /// The block to run under the lock.
    pub body: Group,
}

pub enum Shape {
    Async,
    Blocking,
    /// A plain `fn` that is one `async` block, as `#[async_trait]` writes it. `body` is that block.
    Future {
        box_pin: Option<Path>,
    },
}

impl Parse for Function {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let outer_attributes = Attribute::parse_outer(input)?;
        let visibility = input.parse()?;
        let defaultness = input.parse()?;
        let signature: Signature = input.parse().map_err(|_| {
            Error::new(Span::call_site(), "`#[distributed_lock]` locks one function: put it on a `fn` or a method")
        })?;
        if input.peek(Token![;]) {
            return Err(input.error(
                "there is no body to lock: put `#[distributed_lock]` on each implementation of \
                 this method",
            ));
        }
        let (inner_attributes, block) = parse_block(input)?;
        let braces = block.span();
        let (shape, body) = match signature.asyncness {
            Some(_) => (Shape::Async, block),
            None => parse_future.parse2(block.stream()).unwrap_or((Shape::Blocking, block)),
        };
        Ok(Self {
            outer_attributes,
            visibility,
            defaultness,
            parameters: Parameter::list(&signature, &shape),
            signature,
            braces,
            inner_attributes,
            shape,
            body,
        })
    }
}

impl Function {
    pub fn new(item: TokenStream, options: &Options) -> syn::Result<Self> {
        let mut function = syn::parse2(item)?;
        async_trait::recover_parameters(&mut function, options);
        Ok(function)
    }

    /// Every name that a key may start from, `self` included.
    pub fn names(&self) -> Vec<Ident> {
        let receiver = self.signature.receiver().map(|receiver| receiver.self_token.into());
        let bindings = self.parameters.iter().flat_map(|parameter| &parameter.bindings);
        receiver.into_iter().chain(bindings.map(|binding| binding.ident.clone())).collect()
    }

    /// The type of the body's value, or `_` where an alias of a future hides it.
    pub fn output(&self) -> Type {
        let name = self.signature.ident.span();
        match (&self.signature.output, &self.shape) {
            (ReturnType::Default, _) => parse_quote_spanned!(name=> ()),
            (ReturnType::Type(_, declared), Shape::Future { .. }) => {
                future_output(declared).cloned().unwrap_or_else(|| parse_quote_spanned!(name=> _))
            }
            (ReturnType::Type(_, declared), _) => ungroup(declared).clone(),
        }
    }

    /// Whether the return type is written as a future. An alias is left to the type checker.
    pub fn declares_a_future(&self) -> bool {
        matches!(&self.signature.output, ReturnType::Type(_, declared) if future_output(declared).is_some())
    }
}

fn parse_block(input: ParseStream) -> syn::Result<(Vec<Attribute>, Group)> {
    let content;
    let braces = braced!(content in input);
    let attributes = Attribute::parse_inner(&content)?;
    let mut block = Group::new(Delimiter::Brace, content.parse::<TokenStream>()?);
    block.set_span(braces.span.join());
    Ok((attributes, block))
}

/// `async move { … }` or `Box::pin(async move { … })`, and nothing else.
fn parse_future(input: ParseStream) -> syn::Result<(Shape, Group)> {
    if input.peek(Token![async]) {
        return Ok((Shape::Future { box_pin: None }, parse_async_block(input)?));
    }
    let path = Path::parse_mod_style(input)?;
    let last_two = path.segments.iter().rev().take(2);
    if !last_two.map(|segment| &segment.ident).eq(["pin", "Box"].iter()) {
        return Err(input.error("expected `Box::pin`"));
    }
    let argument;
    let _: token::Paren = parenthesized!(argument in input);
    let block = parse_async_block(&argument)?;
    argument.parse::<Option<Token![,]>>()?;
    let box_pin = Some(path);
    Ok((Shape::Future { box_pin }, block))
}

fn parse_async_block(input: ParseStream) -> syn::Result<Group> {
    input.parse::<Token![async]>()?;
    input.parse::<Option<Token![move]>>()?;
    input.parse::<Group>()
}

fn ungroup(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungroup(&group.elem),
        Type::Paren(paren) => ungroup(&paren.elem),
        other => other,
    }
}

/// The `T` of `impl Future<Output = T>` or `Pin<Box<dyn Future<Output = T>>>`.
fn future_output(ty: &Type) -> Option<&Type> {
    let bounds = match ungroup(ty) {
        Type::ImplTrait(opaque) => &opaque.bounds,
        Type::TraitObject(object) => &object.bounds,
        Type::Path(pointer) => {
            return arguments_of(&pointer.path, &["Pin", "Box"]).find_map(|argument| match argument {
                GenericArgument::Type(pointee) => future_output(pointee),
                _ => None,
            });
        }
        _ => return None,
    };
    bounds.iter().find_map(|bound| {
        let TypeParamBound::Trait(bound) = bound else {
            return None;
        };
        arguments_of(&bound.path, &["Future", "IntoFuture"]).find_map(|argument| match argument {
            GenericArgument::AssocType(item) if item.ident == "Output" => Some(ungroup(&item.ty)),
            _ => None,
        })
    })
}

/// The generic arguments of `path`, if it ends in one of `names`.
fn arguments_of<'a>(path: &'a Path, names: &[&str]) -> impl Iterator<Item = &'a GenericArgument> + use<'a> {
    let last = path.segments.last();
    let named = last.filter(|last| names.iter().any(|name| last.ident == name));
    let arguments = named.and_then(|last| match &last.arguments {
        PathArguments::AngleBracketed(generics) => Some(&generics.args),
        _ => None,
    });
    arguments.into_iter().flatten()
}
