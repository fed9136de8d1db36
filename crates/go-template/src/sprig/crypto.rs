//! sprig's functions for passwords, encryption, keys and certificates.

use aws_lc_rs::cipher::{
    AES_256, DecryptionContext, EncryptionContext, PaddedBlockDecryptingKey,
    PaddedBlockEncryptingKey, UnboundCipherKey,
};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value::{self, String as Text};
use serde_json::json;

use super::encoding::decode_base64;
use super::numbers::to_integer;
use super::random::generate_bytes;
use super::table::functions;
use crate::budget::charge_cost;

/// The costs of the key derivation functions, in budget units.
const BCRYPT_COST: usize = 200_000;
const SCRYPT_COST: usize = 450_000;
const IV_LENGTH: usize = 16;

/// A deterministic key could be computed by anyone who can read the class. A certificate's validity
/// starts at the current time.
const GENERATION_ERROR: &str = "a new key or certificate on each render would replace the machines \
    on every reconcile; store it in a Secret, and refer to that with a file's contentFrom";

functions! {
    "bcrypt" [Text(password)] => hash_password(password)?,
    "htpasswd" [Text(user), Text(password)] => if user.contains(':') {
        Err("the user name contains a colon")?
    } else {
        format!("{user}:{}", hash_password(password)?)
    },
    "derivePassword" [counter, Text(kind), Text(password), Text(user), Text(site)] =>
        derive_password(to_integer(counter) as u32, kind, password, user, site)?,
    "encryptAES" [Text(password), Text(text)] => encrypt_text(password, text).map_err(|_| "the text cannot be encrypted")?,
    "decryptAES" [Text(password), Text(text)] =>
        decrypt_text(password, decode_base64(text)?).map_err(|_| "the text cannot be decrypted with this password")?,
    "buildCustomCert" [Text(certificate), Text(key)] => build_certificate(certificate, key)?,

    "genPrivateKey" [..] => Err::<Value, _>(GENERATION_ERROR)?,
    "genCA" [..] => Err::<Value, _>(GENERATION_ERROR)?,
    "genCAWithKey" [..] => Err::<Value, _>(GENERATION_ERROR)?,
    "genSelfSignedCert" [..] => Err::<Value, _>(GENERATION_ERROR)?,
    "genSelfSignedCertWithKey" [..] => Err::<Value, _>(GENERATION_ERROR)?,
    "genSignedCert" [..] => Err::<Value, _>(GENERATION_ERROR)?,
    "genSignedCertWithKey" [..] => Err::<Value, _>(GENERATION_ERROR)?,
}

/// Hashes `password` with Go's default bcrypt cost. The salt must not depend on `password`, which
/// it would expose to a faster search.
fn hash_password(password: &str) -> Result<String, String> {
    const MAX_LENGTH: usize = 72;
    if password.len() > MAX_LENGTH {
        return Err(format!("the password is longer than {MAX_LENGTH} bytes"));
    }
    charge_cost(BCRYPT_COST)?;
    let hash = bcrypt::hash_with_salt(password, 10, generate_bytes())
        .map_err(|error| error.to_string())?;
    Ok(hash.format_for_version(bcrypt::Version::TwoA))
}

/// Implements version 3 of the Master Password algorithm.
fn derive_password(
    counter: u32,
    kind: &str,
    password: &str,
    user: &str,
    site: &str,
) -> Result<String, String> {
    let patterns = Vec::from_iter(get_password_patterns(kind)?.split(' '));
    charge_cost(SCRYPT_COST)?;
    let add_scope = |name: &str| {
        [
            b"com.lyndir.masterpassword".as_slice(),
            &(name.len() as u32).to_be_bytes(),
            name.as_bytes(),
        ]
        .concat()
    };
    let mut key = [0; 64];
    let parameters = scrypt::Params::new(15, 8, 2).map_err(|error| error.to_string())?;
    scrypt::scrypt(password.as_bytes(), &add_scope(user), &parameters, &mut key)
        .map_err(|error| error.to_string())?;
    let seed = sign_message(
        &key,
        &[add_scope(site), counter.to_be_bytes().into()].concat(),
    );
    let mut indexes = seed.as_ref().iter().copied().map(usize::from);
    let pattern = patterns[indexes.next().unwrap_or(0) % patterns.len()];
    let characters = pattern.chars().map(get_alphabet).zip(indexes);
    Ok(characters
        .map(|(alphabet, index)| char::from(alphabet[index % alphabet.len()]))
        .collect())
}

/// Returns the algorithm's patterns for `kind`, separated by spaces.
fn get_password_patterns(kind: &str) -> Result<&'static str, &'static str> {
    Ok(match kind {
        "maximum" => "anoxxxxxxxxxxxxxxxxx axxxxxxxxxxxxxxxxxno",
        "long" => {
            "CvcvnoCvcvCvcv CvcvCvcvnoCvcv CvcvCvcvCvcvno CvccnoCvcvCvcv CvccCvcvnoCvcv \
             CvccCvcvCvcvno CvcvnoCvccCvcv CvcvCvccnoCvcv CvcvCvccCvcvno CvcvnoCvcvCvcc \
             CvcvCvcvnoCvcc CvcvCvcvCvccno CvccnoCvccCvcv CvccCvccnoCvcv CvccCvccCvcvno \
             CvcvnoCvccCvcc CvcvCvccnoCvcc CvcvCvccCvccno CvccnoCvcvCvcc CvccCvcvnoCvcc \
             CvccCvcvCvccno"
        }
        "medium" => "CvcnoCvc CvcCvcno",
        "short" => "Cvcn",
        "basic" => "aaanaaan aannaaan aaannaaa",
        "pin" => "nnnn",
        _ => return Err("the type is not maximum, long, medium, short, basic or pin"),
    })
}

fn get_alphabet(class: char) -> &'static [u8] {
    match class {
        'C' => b"BCDFGHJKLMNPQRSTVWXYZ",
        'c' => b"bcdfghjklmnpqrstvwxyz",
        'v' => b"aeiou",
        'a' => b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz",
        'n' => b"0123456789",
        'o' => b"@&%?,=[]_:-+*$#!'^~;()/.",
        _ => b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz0123456789!@#$%^&*()",
    }
}

fn sign_message(key: &[u8], message: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message)
}

/// sprig truncates `password`, or pads it with zeros, to the length of the key.
fn build_aes_key(password: &str) -> Result<UnboundCipherKey, Unspecified> {
    let mut key = password.as_bytes().to_vec();
    key.resize(32, 0);
    UnboundCipherKey::new(&AES_256, &key)
}

/// Encrypts `text` with AES-256-CBC. The IV is a MAC of `text`, so it is deterministic, but
/// unpredictable without `password`.
fn encrypt_text(password: &str, text: &str) -> Result<String, Unspecified> {
    if text.is_empty() {
        return Ok(String::new());
    }
    let tag = sign_message(
        password.as_bytes(),
        &[&generate_bytes(), text.as_bytes()].concat(),
    );
    let iv = *tag.as_ref().first_chunk::<IV_LENGTH>().ok_or(Unspecified)?;
    let mut buffer = text.as_bytes().to_vec();
    PaddedBlockEncryptingKey::cbc_pkcs7(build_aes_key(password)?)?
        .less_safe_encrypt(&mut buffer, EncryptionContext::Iv128(iv.into()))?;
    Ok(BASE64_STANDARD.encode([iv.as_slice(), &buffer].concat()))
}

fn decrypt_text(password: &str, mut message: Vec<u8>) -> Result<String, Unspecified> {
    if message.is_empty() {
        return Ok(String::new());
    }
    let (iv, buffer) = message
        .split_first_chunk_mut::<IV_LENGTH>()
        .filter(|(_, buffer)| !buffer.is_empty())
        .ok_or(Unspecified)?;
    let text = PaddedBlockDecryptingKey::cbc_pkcs7(build_aes_key(password)?)?
        .decrypt(buffer, DecryptionContext::Iv128((*iv).into()))?;
    Ok(String::from_utf8_lossy(text).into())
}

/// Decodes a PEM certificate and a PEM private key from base64.
fn build_certificate(certificate: &str, key: &str) -> Result<Value, String> {
    let (certificate, key) = (decode_base64(certificate)?, decode_base64(key)?);
    if !pem::parse(&certificate)
        .is_ok_and(|block| x509_parser::parse_x509_certificate(block.contents()).is_ok())
    {
        return Err("the first argument is not a PEM certificate".into());
    }
    if !pem::parse(&key).is_ok_and(|block| block.tag().ends_with("PRIVATE KEY")) {
        return Err("the second argument is not a PEM private key".into());
    }
    Ok(
        json!({ "Cert": String::from_utf8_lossy(&certificate), "Key": String::from_utf8_lossy(&key) }),
    )
}
