//! Validation of the image of a BareMetalHost or a Metal3Machine.

use capyard_api::FieldPath;
use capyard_findings::Finding;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_manifest::{ValidationContext, is_image_reference};
use reqwest::Url;

use crate::api::Image;

const CHECKSUM_TYPES: [&str; 4] = ["auto", "md5", "sha256", "sha512"];

/// Reports that the field at `path` has no effect with a live ISO.
pub(super) fn report_ignored_config_drive(context: &mut ValidationContext, path: FieldPath) {
    context.warn_if_ignored(
        path,
        "a live ISO gets no config drive",
        "use a disk image, or build the config into the ISO",
    );
}

/// Validates `image`, which is at `path`. The messages omit the URLs, which may contain
/// credentials.
pub(super) fn check_image(context: &mut ValidationContext, path: &FieldPath, image: &Image) {
    if let Some(reference) = image.url.strip_prefix("oci://") {
        if !is_image_reference(reference) {
            let finding = Finding::error(
                INVALID_VALUE,
                "the text after oci:// is not an image reference",
            );
            context.report(
                path.key("url"),
                finding.help("set url in the format oci://registry.example/path:tag, in lowercase"),
            );
        }
        if !image.checksum.is_empty() {
            context.report_invalid(
                path.key("checksum"),
                "an OCI image has its own checksums",
                "remove checksum",
            );
        }
        return;
    }
    let image_url = parse_http_url(&image.url);
    if image_url.is_none() {
        let help = "start the URL with http://, https:// or oci://, and percent-encode whitespace";
        context.report_invalid(
            path.key("url"),
            "image.url is not an http, https or oci URL",
            help,
        );
    }
    if image.is_live_iso() {
        return;
    }
    if !image.checksum_type.is_empty() && !CHECKSUM_TYPES.contains(&image.checksum_type.as_str()) {
        let message = format!("unknown checksum type {:?}", image.checksum_type);
        context.report_invalid(
            path.key("checksumType"),
            message,
            format!("use one of {}", CHECKSUM_TYPES.join(", ")),
        );
    }
    if image.lacks_checksum() {
        let help = "set checksum to the checksum, or to the URL of a checksum file on the same host as the image";
        context.report_invalid(path.key("url"), "the image has no checksum", help);
    } else if image.checksum.contains("://") {
        check_checksum_url(
            context,
            &path.key("checksum"),
            &image.checksum,
            image_url.as_ref(),
        );
    }
}

fn check_checksum_url(
    context: &mut ValidationContext,
    path: &FieldPath,
    checksum: &str,
    image_url: Option<&Url>,
) {
    let Some(checksum_url) = parse_http_url(checksum) else {
        return context.report_invalid(
            path,
            "checksum is not a valid HTTP URL",
            "set checksum to a URL such as https://images.example/SHA256SUMS",
        );
    };
    if let Some((checksum_host, image_host)) = checksum_url
        .host_str()
        .zip(image_url.and_then(Url::host_str))
        && checksum_host != image_host
    {
        let message = format!(
            "Ironic 40 rejects a checksum file on {checksum_host} for an image on {image_host}"
        );
        let help = "set checksum to the checksum value, or serve both files from one host";
        context.report(path, Finding::warning(INVALID_VALUE, message).help(help));
    }
}

fn parse_http_url(text: &str) -> Option<Url> {
    // `Url::parse` strips or encodes whitespace, and Ironic does not.
    let url = Url::parse(text)
        .ok()
        .filter(|_| !text.contains(char::is_whitespace))?;
    ["http", "https"].contains(&url.scheme()).then_some(url)
}
