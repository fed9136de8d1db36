//! Protobuf encoding by field number, so that the fake shares no generated code with the client
//! under test.

use prost::encoding;
use serde_json::Value;

#[derive(Clone, Default)]
pub(super) struct MessageBuilder(pub Vec<u8>);

impl MessageBuilder {
    pub(super) fn text(mut self, field: u32, text: &str) -> Self {
        encoding::string::encode(field, &text.to_owned(), &mut self.0);
        self
    }

    pub(super) fn number(mut self, field: u32, number: impl Into<u64>) -> Self {
        encoding::uint64::encode(field, &number.into(), &mut self.0);
        self
    }

    pub(super) fn message(mut self, field: u32, message: Self) -> Self {
        encoding::bytes::encode(field, &message.0, &mut self.0);
        self
    }

    /// Encodes `object` as a `google.protobuf.Struct`.
    pub(super) fn from_json_object(object: &Value) -> Self {
        let fields = object.as_object().into_iter().flatten();
        fields.fold(Self::default(), |message, (name, value)| {
            message.message(
                1,
                Self::default()
                    .text(1, name)
                    .message(2, Self::from_json_value(value)),
            )
        })
    }

    /// Encodes `value` as a `google.protobuf.Value`.
    fn from_json_value(value: &Value) -> Self {
        let mut message = Self::default();
        match value {
            Value::Null => message.number(1, 0_u8),
            Value::Number(number) => {
                encoding::double::encode(2, &number.as_f64().unwrap(), &mut message.0);
                message
            }
            Value::String(text) => message.text(3, text),
            Value::Bool(flag) => message.number(4, *flag),
            Value::Object(_) => message.message(5, Self::from_json_object(value)),
            Value::Array(items) => {
                let items = items.iter().map(Self::from_json_value);
                message.message(
                    6,
                    items.fold(Self::default(), |list, item| list.message(1, item)),
                )
            }
        }
    }

    /// Decodes the first field of `request` in both ways: as a varint, and as a length-delimited
    /// string.
    pub(super) fn decode_first_field(request: &[u8]) -> (u64, String) {
        let mut rest = request.get(1..).unwrap_or_default();
        let number = encoding::decode_varint(&mut rest).unwrap_or(0);
        (
            number,
            String::from_utf8_lossy(rest.get(..number as usize).unwrap_or_default()).into(),
        )
    }
}
