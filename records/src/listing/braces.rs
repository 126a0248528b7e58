//! The names that a pattern such as `shard-{000..009}.tar` or `train.tfrecord@4` stands for.

use crate::error::{Error, Result};
use crate::limits::MAX_FILES;

/// Longer patterns are not expanded. No path is that long, and finding each group's end takes time.
const MAX_BYTES: usize = 4096;
const MAX_DEPTH: usize = 8;

/// A pattern with at least one group. Its names are made one at a time, since they can be many.
pub(crate) struct Braces(Vec<Token>);

enum Token {
    Text(String),
    Range(Range),
    Choice(Vec<Vec<Token>>),
}

struct Range {
    first: i128,
    step: i128,
    count: usize,
    /// The width that numbers are padded to. `None` for letters.
    width: Option<usize>,
}

impl Braces {
    /// The groups of `pattern` after its first `literal` bytes, if it has any.
    ///
    /// A choice after a wildcard, as in `*.{rec,pr}`, only filters, so it is left to the glob.
    pub fn parse(pattern: &str, literal: usize) -> Result<Option<Braces>> {
        if pattern.len() > MAX_BYTES {
            return Ok(None);
        }
        let (start, rest) = pattern.split_at(literal);
        let mut parts = parse(rest, 0);
        if parts.iter().all(|part| matches!(part, Token::Text(_))) {
            return Ok(None);
        }
        parts.insert(0, Token::Text(start.to_owned()));
        Braces::checked(parts).map(Some)
    }

    /// The shards of `name@4` or `name@4.ext`, from `name-00000-of-00004` on.
    pub fn of_shards(pattern: &str) -> Result<Option<Braces>> {
        let Some((name, rest)) = pattern.rsplit_once('@') else {
            return Ok(None);
        };
        let (digits, ending) = rest.split_at(rest.find('.').unwrap_or(rest.len()));
        let Some(count @ 1..) = number(digits).filter(|_| !ending.contains('/')) else {
            return Ok(None);
        };
        let parts = vec![
            Token::Text(format!("{name}-")),
            Token::Range(Range::new(0, count - 1, 1, Some(5))),
            Token::Text(format!("-of-{count:05}{ending}")),
        ];
        Braces::checked(parts).map(Some)
    }

    fn checked(parts: Vec<Token>) -> Result<Braces> {
        if count(&parts) > MAX_FILES {
            return Err(Error::invalid(format!(
                "it stands for more than the {MAX_FILES} files that a data set may have; narrow it"
            )));
        }
        Ok(Braces(parts))
    }

    pub fn count(&self) -> usize {
        count(&self.0)
    }

    /// Names are numbered as a shell gives them: the last group changes fastest.
    pub fn name(&self, number: usize) -> String {
        let mut name = String::new();
        write(&self.0, number, &mut name);
        name
    }

    pub fn has_range(&self) -> bool {
        has_range(&self.0)
    }
}

fn parse(text: &str, depth: usize) -> Vec<Token> {
    let first_wildcard = text.find(['*', '?', '[']).unwrap_or(text.len());
    let (mut parts, mut done) = (Vec::new(), 0);
    for (open, _) in text.match_indices('{') {
        if open < done || depth == MAX_DEPTH {
            continue;
        }
        let Some((choices, length)) = split_group(&text[open..]) else {
            continue;
        };
        let group = match choices[..] {
            [only] => Range::parse(only).map(Token::Range),
            _ => {
                let choices: Vec<_> = choices.iter().map(|text| parse(text, depth + 1)).collect();
                let is_for_glob = open > first_wildcard && !choices.iter().any(|it| has_range(it));
                (!is_for_glob).then_some(Token::Choice(choices))
            }
        };
        if let Some(group) = group {
            parts.extend([Token::Text(text[done..open].to_owned()), group]);
            done = open + length;
        }
    }
    parts.push(Token::Text(text[done..].to_owned()));
    parts
}

/// The choices of the group that `text` starts with, and the group's length. `None` if it is open.
fn split_group(text: &str) -> Option<(Vec<&str>, usize)> {
    let (mut choices, mut start, mut depth) = (Vec::new(), 1, 0);
    for (at, byte) in text.bytes().enumerate().skip(1) {
        match byte {
            b',' | b'}' if depth == 0 => {
                choices.push(&text[start..at]);
                start = at + 1;
                if byte == b'}' {
                    return Some((choices, start));
                }
            }
            b'{' => depth += 1,
            b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// A whole number. One that is too large stays large, so that its range is refused.
fn number(text: &str) -> Option<i128> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(i64::MAX).into())
}

impl Range {
    fn new(first: i128, last: i128, step: i128, width: Option<usize>) -> Range {
        let step = step.abs().max(1);
        Range {
            first,
            step: if last < first { -step } else { step },
            count: usize::try_from((last - first).abs() / step + 1).unwrap_or(usize::MAX),
            width,
        }
    }

    fn parse(text: &str) -> Option<Range> {
        let (first, rest) = text.split_once("..")?;
        let (last, step) = rest.split_once("..").unwrap_or((rest, "1"));
        let step = number(step)?;
        if let (&[from], &[to]) = (first.as_bytes(), last.as_bytes())
            && [from, to].iter().all(u8::is_ascii_alphabetic)
            && from.is_ascii_lowercase() == to.is_ascii_lowercase()
        {
            return Some(Range::new(from.into(), to.into(), step, None));
        }
        let is_padded = |end: &str| end.trim_start_matches('-').starts_with('0') && end != "0";
        let width = match is_padded(first) || is_padded(last) {
            true => first.len().max(last.len()),
            false => 0,
        };
        Some(Range::new(number(first)?, number(last)?, step, Some(width)))
    }
}

impl Token {
    fn count(&self) -> usize {
        match self {
            Token::Text(_) => 1,
            Token::Range(range) => range.count,
            Token::Choice(choices) => {
                (choices.iter().map(|parts| count(parts))).fold(0, usize::saturating_add)
            }
        }
    }
}

fn count(parts: &[Token]) -> usize {
    parts
        .iter()
        .map(Token::count)
        .fold(1, usize::saturating_mul)
}

fn has_range(parts: &[Token]) -> bool {
    parts.iter().any(|part| match part {
        Token::Text(_) => false,
        Token::Range(_) => true,
        Token::Choice(choices) => choices.iter().any(|parts| has_range(parts)),
    })
}

fn write(parts: &[Token], number: usize, name: &mut String) {
    let mut period = count(parts);
    for part in parts {
        period /= part.count();
        let mut place = number / period % part.count();
        match part {
            Token::Text(text) => name.push_str(text),
            Token::Range(range) => {
                let value = range.first + range.step * place as i128;
                match range.width {
                    Some(width) => name.push_str(&format!("{value:0width$}")),
                    None => name.push(char::from(value as u8)),
                }
            }
            Token::Choice(choices) => {
                for choice in choices {
                    let Some(later) = place.checked_sub(count(choice)) else {
                        write(choice, place, name);
                        break;
                    };
                    place = later;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn names(braces: Option<Braces>) -> String {
        let names = (braces.iter()).flat_map(|it| (0..it.count()).map(|number| it.name(number)));
        names.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn groups_expand_as_in_a_shell() {
        for (pattern, expected) in [
            ("{08..11}", "08 09 10 11"),
            ("{8..11}", "8 9 10 11"),
            ("{000..2}", "000 001 002"),
            ("{0..010..5}", "000 005 010"),
            ("{0..10..5}", "0 5 10"),
            ("{3..1}", "3 2 1"),
            ("{9..1..-3}", "9 6 3"),
            ("{-1..1}", "-1 0 1"),
            ("é{a..c}é", "éaé ébé écé"),
            ("{a,b}/{1..2}", "a/1 a/2 b/1 b/2"),
            ("{x{1..2},y,}.z", "x1.z x2.z y.z .z"),
            ("{1}{{1..2}", "{1}{1 {1}{2"),
            ("{1..2}/*.{a,b}", "1/*.{a,b} 2/*.{a,b}"),
            ("{1}", ""),
            ("{1..b}{a..Z}{1..}{a,b", ""),
        ] {
            let braces = Braces::parse(pattern, 0).unwrap();
            assert_eq!(names(braces), expected, "{pattern}");
        }
    }

    #[test]
    fn a_count_names_its_shards() {
        for (pattern, expected) in [
            ("a.b@2", "a.b-00000-of-00002 a.b-00001-of-00002"),
            ("a@1.b.gz", "a-00000-of-00001.b.gz"),
            ("a@0", ""),
            ("a@2x", ""),
            ("a@2.b/c", ""),
        ] {
            let braces = Braces::of_shards(pattern).unwrap();
            assert_eq!(names(braces), expected, "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_pattern_panics(pattern in r"([{},@*é0a-]|\.\.|\{-?[0-9]{1,21}\.\.-?[0-9]{1,21}\}){0,20}") {
            for braces in [Braces::parse(&pattern, 0), Braces::of_shards(&pattern)] {
                if let Ok(Some(braces)) = braces {
                    prop_assert!((1..=MAX_FILES).contains(&braces.count()));
                    braces.name(braces.count() - 1);
                }
            }
        }
    }
}
