//! Matching the names that people type, quoting their text in messages, and naming partitions.

/// The candidate that `name` is most likely a slip for, if any is close.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = excerpt(name).to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&name, &candidate.to_lowercase()), candidate))
        .filter(|(similarity, _)| *similarity >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// The position of `name` among `candidates`: its exact spelling first, then in any case.
pub fn position<'a>(name: &str, candidates: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    let folded = |text: &'a str| text.chars().flat_map(char::to_lowercase);
    candidates.clone().position(|candidate| candidate == name).or_else(|| {
        let name = name.to_lowercase();
        candidates.into_iter().position(|candidate| folded(candidate).eq(name.chars()))
    })
}

/// A partition's folder, as Hive and Spark name it. The empty value is null.
pub fn partition_folder(column: &str, value: &str) -> String {
    let escape = |text: &str| {
        let is_special = |c: char| c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c);
        text.chars().map(|c| if is_special(c) { format!("%{:02X}", c as u8) } else { c.into() }).collect::<String>()
    };
    format!("{}={}", escape(column), if value.is_empty() { "__HIVE_DEFAULT_PARTITION__".into() } else { escape(value) })
}

/// Enough of a user's text to recognise it by.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
