//! Suggestions for misspelt names.

const LEAST_LIKENESS: f64 = 0.55;

/// " Did you mean 'x'?" for the candidate nearest to `word`, or nothing if none is near.
pub fn did_you_mean(word: &str, candidates: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let word = word.to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let whole = strsim::normalized_damerau_levenshtein(&word, &candidate);
        let is_last_part = candidate.rsplit('.').next() == word.rsplit('.').next();
        if is_last_part { whole.max(LEAST_LIKENESS) } else { whole }
    };
    candidates
        .into_iter()
        .map(|candidate| (likeness(candidate.as_ref()), candidate))
        .filter(|(likeness, _)| *likeness >= LEAST_LIKENESS)
        .min_by(|a, b| b.0.total_cmp(&a.0))
        .map(|(_, nearest)| format!(" Did you mean '{}'?", nearest.as_ref()))
        .unwrap_or_default()
}
