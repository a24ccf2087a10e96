//! The optional text fields of requests: labels, filters and cursors. A blank one is an absent one.

use jobs_store::{Cursor, Labels, storable};

use crate::{Error, Result};

pub(crate) const MAX_LABEL_BYTES: usize = 500;
pub(crate) const MAX_LINK_BYTES: usize = 2000;

pub(crate) fn given(text: Option<String>) -> Option<String> {
    text.map(|text| storable(text.trim()).into_owned()).filter(|text| !text.is_empty())
}

pub(crate) fn cursor(text: Option<String>) -> Result<Option<Cursor>> {
    let cursor = given(text).map(|text| text.parse()).transpose();
    cursor.map_err(|cure| Error::invalid("cursor", format!("That is not a cursor: {cure}.")))
}

pub(crate) fn check_labels(labels: Labels) -> Result<Labels> {
    Ok(Labels {
        title: check_label("title", labels.title, MAX_LABEL_BYTES)?,
        department: check_label("department", labels.department, MAX_LABEL_BYTES)?,
        project: check_label("project", labels.project, MAX_LABEL_BYTES)?,
        phase: check_label("phase", labels.phase, MAX_LABEL_BYTES)?,
        work_product: check_label("work_product", labels.work_product, MAX_LINK_BYTES)?,
    })
}

pub(crate) fn check_label(
    field: &'static str,
    label: Option<String>,
    limit: usize,
) -> Result<Option<String>> {
    let label = given(label);
    if label.as_ref().is_some_and(|label| label.len() > limit) {
        return Err(Error::invalid(
            field,
            format!("`{field}` is over {limit} bytes. Send a shorter one."),
        ));
    }
    Ok(label)
}
