//! Keeps text from users short, and harmless in logs and terminals.

/// `text`, cut in the middle if it is longer than `max_bytes`. Causes start with a path and end
/// with the reason, so both ends matter.
pub fn shorten(text: &str, max_bytes: usize) -> String {
    const GAP: &str = "...";
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let half = max_bytes.saturating_sub(GAP.len()) / 2;
    let head = &text[..text.floor_char_boundary(half)];
    let tail = &text[text.ceil_char_boundary(text.len() - half)..];
    format!("{head}{GAP}{tail}")
}

/// `text` on one line, with control and direction characters written as escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortening_keeps_both_ends_and_whole_characters() {
        assert_eq!(shorten("short", 5), "short");
        assert_eq!(shorten("aéééééééz", 11), "aé...éz");
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("é\n\u{1b}[2J\u{202e}"), "é\\n\\u{1b}[2J\\u{202e}");
    }
}
