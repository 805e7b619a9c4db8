//! Pieces of messages.

const MAX_LISTED: usize = 8;
const MAX_SUGGESTIONS: usize = 3;
/// Edit distance is quadratic, and nothing this long is a slip of the finger.
const MAX_COMPARED_BYTES: usize = 256;

/// The few candidates that `given` may be a mistyping of, the closest first.
pub fn close_matches<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    if given.len() > MAX_COMPARED_BYTES {
        return Vec::new();
    }
    let given = given.to_lowercase();
    let mut close: Vec<(usize, &str)> = candidates
        .into_iter()
        .filter_map(|candidate| {
            let folded = candidate.to_lowercase();
            let distance = strsim::osa_distance(&given, &folded);
            // A short host name against a qualified one, or half of an option's name.
            let partial = given.len().min(folded.len()) >= 3
                && (given.starts_with(&folded) || folded.starts_with(&given));
            (partial || distance <= (given.len() / 3).max(1)).then_some((distance, candidate))
        })
        .collect();
    close.sort_unstable();
    close.dedup();
    close.into_iter().take(MAX_SUGGESTIONS).map(|(_, candidate)| candidate).collect()
}

/// The first few items, and how many more there are.
pub fn listed<T>(items: impl IntoIterator<Item = T>, describe: impl FnMut(T) -> String) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(MAX_LISTED).map(describe).collect::<Vec<_>>().join("; ");
    match items.count() {
        0 => shown,
        more => format!("{shown}; and {more} more"),
    }
}

/// `1 session`, or `2 sessions`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::close_matches;

    #[test]
    fn finds_slips_case_and_qualified_names() {
        let names = ["web1", "web1", "web22", "database"];
        assert_eq!(close_matches("wbe1", names), ["web1"]);
        assert_eq!(close_matches("DATABASE", names), ["database"]);
        assert_eq!(close_matches("web22.example.com", names), ["web22"]);
        assert!(close_matches("cache", names).is_empty());
    }
}
