//! The options, as the calls that a user of the explicit API would write.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use super::key::KeyCode;
use super::{Expansion, arguments, generated_at};
use crate::parse::{Keys, Length, OnLost, Setting, Wait};

impl Expansion<'_> {
    pub(super) fn lock(&self) -> TokenStream {
        let Self { krate, options, function, .. } = self;
        let mut lock = self.lock_on_keys();
        let name = function.signature.ident.unraw().to_string();
        lock.extend(quote!(.name(::core::concat!(::core::module_path!(), "::", #name))));

        let lengths = [&options.ttl, &options.min_hold, &options.max_hold, &options.once];
        for Setting { name, value } in lengths.into_iter().flatten() {
            lock.extend(quote!(.#name(#value)));
        }
        lock.extend(options.wait.as_ref().map(|wait| match &wait.value {
            Wait::For(length) => quote!(.wait(#length)),
            Wait::Forever => quote!(.wait_forever()),
        }));
        lock.extend(options.on_lost.as_ref().map(|on_lost| match on_lost.value {
            OnLost::Cancel => quote!(.on_lost(#krate::OnLost::Cancel)),
            OnLost::Finish => quote!(.on_lost(#krate::OnLost::Finish)),
        }));
        if let Some(Setting { name, value }) = &options.permits {
            lock.extend(quote!(.#name(#value)));
        }
        for Setting { name, .. } in [&options.shared, &options.replay].into_iter().flatten() {
            lock.extend(quote!(.#name()));
        }
        arguments::with_patterns_in_view(function, options, lock)
    }

    fn lock_on_keys(&self) -> TokenStream {
        let krate = &self.krate;
        let parameters = &self.function.names();
        let code = KeyCode { krate, parameters };
        let (keys, on_locker, ambient) = match self.keys {
            Keys::One(template) => (code.one(template), quote!(lock), quote!(__ambient)),
            Keys::Several(list) => (code.several(list), quote!(lock_all), quote!(__ambient_all)),
        };
        match &self.options.locker {
            Some(Setting { value, .. }) => {
                let locker = quote_spanned!(generated_at(value.span())=> &(#value));
                quote!(#krate::Locker::#on_locker(#locker, #keys))
            }
            None => quote_spanned!(Span::mixed_site()=> #krate::Lock::#ambient(#keys)),
        }
    }
}

impl ToTokens for Length {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Literal(length) => {
                let seconds = length.as_secs();
                let nanoseconds = length.subsec_nanos();
                tokens.extend(quote!(::core::time::Duration::new(#seconds, #nanoseconds)));
            }
            Self::Expression(length) => length.to_tokens(tokens),
        }
    }
}
