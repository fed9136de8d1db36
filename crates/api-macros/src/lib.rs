//! `#[model]`, which `capyard-api` re-exports and documents.

use proc_macro::TokenStream;
use proc_macro2::TokenStream as TokenStream2;
use quote::quote;
use syn::meta::ParseNestedMeta;
use syn::{Expr, ExprRange, Field, Item, LitStr, parse_macro_input, parse_quote};

/// Derives serde and JSON Schema support for an API type. See `capyard_api::model` for the options.
#[proc_macro_attribute]
pub fn model(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let mut schema = Vec::new();
    let parser = syn::meta::parser(|option| {
        schema.push(match get_option_name(&option).as_str() {
            "non_empty" => quote!("minProperties" = 1),
            "atomic" => quote!("x-kubernetes-map-type" = "atomic"),
            _ => return Err(option.error("expected `non_empty` or `atomic`")),
        });
        Ok(())
    });
    parse_macro_input!(arguments with parser);
    expand(parse_macro_input!(item), &schema)
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Adds the derives to `item`, and the extra `schema` keywords to a struct.
fn expand(item: Item, schema: &[TokenStream2]) -> syn::Result<TokenStream2> {
    let derives = quote!(
        Clone,
        Debug,
        PartialEq,
        ::serde::Serialize,
        ::serde::Deserialize,
        ::schemars::JsonSchema
    );
    match item {
        Item::Struct(mut item) => {
            item.fields.iter_mut().try_for_each(expand_field)?;
            let schema = build_schema_attribute(schema);
            Ok(
                quote!(#[derive(Default, #derives)] #[serde(rename_all = "camelCase")] #schema #item),
            )
        }
        Item::Enum(item) => Ok(quote!(#[derive(Copy, Eq, #derives)] #item)),
        other => Err(syn::Error::new_spanned(
            other,
            "`#[model]` applies only to a struct or an enum",
        )),
    }
}

/// Replaces the field's `#[field(…)]` attributes with serde and schemars attributes.
fn expand_field(field: &mut Field) -> syn::Result<()> {
    let mut is_required = false;
    let mut schema = Vec::new();
    let mut serde_options = Vec::new();
    let mut item_attributes = Vec::new();
    let (field_attributes, other_attributes) = field
        .attrs
        .drain(..)
        .partition::<Vec<_>, _>(|attr| attr.path().is_ident("field"));
    field.attrs = other_attributes;
    for attribute in field_attributes {
        attribute.parse_nested_meta(|option| {
            match get_option_name(&option).as_str() {
                "required" => is_required = true,
                "rename" => {
                    let name: LitStr = option.value()?.parse()?;
                    serde_options.push(quote!(rename = #name));
                }
                "len" => schema.extend(parse_bounds(&option, "minLength", "maxLength")?),
                "items" => schema.extend(parse_bounds(&option, "minItems", "maxItems")?),
                "range" => schema.extend(parse_bounds(&option, "minimum", "maximum")?),
                "each" => {
                    let ExprRange { start, end, .. } = option.value()?.parse()?;
                    item_attributes.push(quote!(#[schemars(inner(length(min = #start, max = #end)))]));
                }
                "keys" => {
                    let keys: Expr = option.value()?.parse()?;
                    schema.push(quote!("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = #keys));
                }
                key @ ("pattern" | "default" | "format") => {
                    let value: Expr = option.value()?.parse()?;
                    schema.push(quote!(#key = #value));
                }
                _ => return Err(option.error("unknown `#[field]` option; see the documentation of `capyard_api::model`")),
            }
            Ok(())
        })?;
    }
    if !is_required {
        serde_options.push(quote!(
            default,
            skip_serializing_if = "::capyard_api::is_default"
        ));
    }
    let schema = build_schema_attribute(&schema);
    let Field { attrs, .. } =
        parse_quote!(#[serde(#(#serde_options),*)] #schema #(#item_attributes)* placeholder: ());
    field.attrs.extend(attrs);
    Ok(())
}

fn get_option_name(option: &ParseNestedMeta) -> String {
    option
        .path
        .get_ident()
        .map(ToString::to_string)
        .unwrap_or_default()
}

/// Parses `= 1..=63`, `= 0..` or `= ..=32` into the schema keywords for the bounds that it has.
fn parse_bounds(
    option: &ParseNestedMeta,
    min_keyword: &str,
    max_keyword: &str,
) -> syn::Result<Vec<TokenStream2>> {
    let ExprRange { start, end, .. } = option.value()?.parse()?;
    let mut keywords = Vec::new();
    for (keyword, bound) in [(min_keyword, start), (max_keyword, end)] {
        if let Some(bound) = bound {
            keywords.push(quote!(#keyword = #bound));
        }
    }
    Ok(keywords)
}

fn build_schema_attribute(keywords: &[TokenStream2]) -> Option<TokenStream2> {
    (!keywords.is_empty()).then(|| quote!(#[schemars(extend(#(#keywords),*))]))
}
