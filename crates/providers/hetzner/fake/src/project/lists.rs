//! Filtering and pagination of list requests.

use capyard_api::syntax::{is_label_key, is_label_value};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{ApiResult, Project, require};

impl Project {
    pub(super) fn list(&self, plural: &str, query: &str) -> ApiResult {
        let decode = |text: &str| {
            percent_decode_str(&text.replace('+', " "))
                .decode_utf8_lossy()
                .into_owned()
        };
        let pairs = Vec::from_iter(
            query
                .split('&')
                .filter_map(|pair| pair.split_once('='))
                .map(|(name, value)| (name, decode(value))),
        );
        let values = |name: &'static str| {
            pairs
                .iter()
                .filter(move |(other, _)| *other == name)
                .map(|(_, value)| value.as_str())
        };
        let number = |name, default| {
            values(name)
                .next()
                .map_or(default, |text| text.parse().unwrap_or(0))
        };

        let (page, page_size): (usize, usize) = (number("page", 1), number("per_page", 25).min(50));
        require(page > 0 && page_size > 0, "page", "must be positive")?;
        require(
            plural != "actions" || values("id").next().is_some(),
            "id",
            "actions are listed by ID only",
        )?;
        let requirements = values("label_selector")
            .flat_map(|selector| selector.split(','))
            .map(LabelRequirement::parse)
            .collect::<ApiResult<Vec<_>>>()?;
        let is_listed = |resource: &&Value| {
            let matches_field = |field: &'static str| {
                values(field).next().is_none()
                    || values(field).any(|value| {
                        resource[field] == value
                            || resource[field]
                                .as_i64()
                                .is_some_and(|id| value.parse() == Ok(id))
                    })
            };
            ["id", "name", "architecture"]
                .into_iter()
                .all(matches_field)
                && requirements
                    .iter()
                    .all(|requirement| requirement.matches(&resource["labels"]))
        };

        let listed = Vec::from_iter(self.iter_resources(plural).filter(is_listed));
        let last_page = listed.len().div_ceil(page_size).max(1);
        let pagination = json!({
            "page": page,
            "per_page": page_size,
            "previous_page": (page > 1).then(|| page - 1),
            "next_page": (page < last_page).then_some(page + 1),
            "last_page": last_page,
            "total_entries": listed.len(),
        });
        let page_items = Vec::from_iter(
            listed
                .into_iter()
                .skip((page - 1) * page_size)
                .take(page_size)
                .map(|resource| self.format_resource(plural, resource)),
        );
        Ok((
            200,
            json!({ plural: page_items, "meta": { "pagination": pagination } }),
        ))
    }
}

/// One requirement of a label selector. Set-based requirements are not supported.
struct LabelRequirement<'a> {
    key: &'a str,
    value: Option<&'a str>,
    is_negated: bool,
}

impl<'a> LabelRequirement<'a> {
    fn parse(text: &'a str) -> ApiResult<Self> {
        let comparison = ["!=", "==", "="]
            .into_iter()
            .find_map(|operator| text.split_once(operator));
        let (key, value) = comparison
            .map_or((text.trim_start_matches('!'), None), |(key, value)| {
                (key, Some(value))
            });
        require(
            is_label_key(key) && value.is_none_or(is_label_value),
            "label_selector",
            "invalid selector",
        )?;
        Ok(Self {
            key,
            value,
            is_negated: text.contains('!'),
        })
    }

    fn matches(&self, labels: &Value) -> bool {
        labels
            .get(self.key)
            .is_some_and(|found| self.value.is_none_or(|value| found == value))
            != self.is_negated
    }
}
