//! Parses PKCS#10 certificate signing requests.

use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{AttributeTypeAndValue, FromDer};

use crate::certificate::format_general_name;

/// The subject and the subject alternative names of a certificate signing request.
#[derive(Debug, Default, PartialEq)]
pub struct SigningRequest {
    /// The subject's common names (CN).
    pub users: Vec<String>,
    /// The subject's organizations (O).
    pub groups: Vec<String>,
    /// The requested DNS names.
    pub dns_names: Vec<String>,
    /// The requested IP addresses.
    pub addresses: Vec<String>,
    /// Whether it requests any other type of name, such as an email address or a URI.
    pub has_other_names: bool,
}

impl SigningRequest {
    /// Parses a PEM request. Returns `None` if it is malformed. The signature is not verified.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        let (_, block) = parse_x509_pem(pem).ok()?;
        let (_, request) = X509CertificationRequest::from_der(&block.contents).ok()?;
        let subject = &request.certification_request_info.subject;
        let to_string =
            |attribute: &AttributeTypeAndValue| attribute.as_str().ok().map(str::to_owned);
        let mut parsed_request = Self {
            users: subject
                .iter_common_name()
                .map(to_string)
                .collect::<Option<_>>()?,
            groups: subject
                .iter_organization()
                .map(to_string)
                .collect::<Option<_>>()?,
            ..Self::default()
        };
        for extension in request.requested_extensions().into_iter().flatten() {
            let names = match extension {
                ParsedExtension::SubjectAlternativeName(names) => &names.general_names,
                ParsedExtension::ParseError { .. } => return None,
                _ => continue,
            };
            for name in names {
                match (name, format_general_name(name)) {
                    (GeneralName::DNSName(_), Some(text)) => parsed_request.dns_names.push(text),
                    (_, Some(text)) => parsed_request.addresses.push(text),
                    (_, None) => parsed_request.has_other_names = true,
                }
            }
        }
        Some(parsed_request)
    }
}
