//! Which text a writer of CSV has to mark, so that it reads back as it was.

use super::strays::is_total_label;

/// Whether a CSV field has to be in quotes to be read as exactly this text.
pub fn needs_quotes(text: &str) -> bool {
    // Any character that might be taken for the delimiter counts, and whatever starts a comment or JSON.
    text.bytes().any(|byte| b",;|\"".contains(&byte) || byte.is_ascii_control())
        || text.trim().len() < text.len()
        || text.starts_with(['#', '{', '[', '\u{feff}'])
        || matches!(text, "" | "\\N")
        || is_total_label(text)
}

/// Whether a spreadsheet would run this text, or it looks as if it had been guarded already.
///
/// The guard is a `'` before the text, with quotes around both. Reading a file that has no needless quotes drops it.
pub fn needs_guard(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

/// The text behind a guard, if it has one.
pub(super) fn unguarded(text: &str) -> Option<&str> {
    text.strip_prefix('\'').filter(|rest| needs_guard(rest))
}
