//! Reads just enough of CEL's text to tell code from strings and comments.

/// The bytes of `source` that are outside string literals and comments, with their offsets.
pub fn code(source: &str) -> impl Iterator<Item = (usize, u8)> {
    let bytes = source.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let (before, rest) = bytes.split_at_checked(at)?;
            match rest {
                [] => return None,
                [b'/', b'/', ..] => at += rest.iter().position(|byte| *byte == b'\n').unwrap_or(rest.len()),
                [quote @ (b'\'' | b'"'), ..] => {
                    let raw = matches!(before, [.., b'r' | b'R'] | [.., b'r' | b'R', b'b' | b'B']);
                    at += string_length(rest, *quote, raw);
                }
                [byte, ..] => {
                    at += 1;
                    return Some((at - 1, *byte));
                }
            }
        }
    })
}

fn string_length(text: &[u8], quote: u8, raw: bool) -> usize {
    let triple = [quote; 3];
    let delimiter = if text.starts_with(&triple) { &triple[..] } else { &triple[..1] };
    let mut at = delimiter.len();
    while let Some(rest @ [first, ..]) = text.get(at..) {
        if rest.starts_with(delimiter) {
            return at + delimiter.len();
        }
        at += if *first == b'\\' && !raw { 2 } else { 1 };
    }
    text.len()
}

/// Something like `stages.my-stage`, which CEL reads as a subtraction.
pub struct DashedField<'a> {
    owner: &'a str,
    name: &'a str,
}

/// The first dashed stage or result, or else the first dashed field of anything.
pub fn dashed_field(source: &str) -> Option<DashedField<'_>> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let fields = code(source).filter(|(_, byte)| *byte == b'.').filter_map(|(at, _)| {
        let owner = source.get(..at)?.rsplit(|c| !is_word(c) && c != '.').next()?;
        let after = source.get(at + 1..)?.trim_start_matches('?');
        let name = after.split(|c| !is_word(c) && c != '-').next()?.trim_end_matches('-');
        (name.contains('-') && name.starts_with(|c: char| c.is_ascii_alphabetic()))
            .then_some(DashedField { owner, name })
    });
    fields.min_by_key(|field| !field.is_stage_or_result())
}

impl DashedField<'_> {
    pub fn is_stage_or_result(&self) -> bool {
        matches!(
            self.owner.split('.').collect::<Vec<_>>()[..],
            ["stages" | "results"] | ["stages", _, "results"] | ["", "results"]
        )
    }

    pub fn has_part(&self, word: &str) -> bool {
        self.name.split('-').skip(1).any(|part| part == word)
    }

    pub fn advice(&self) -> String {
        let Self { owner, name } = self;
        format!("CEL reads the dash in {owner}.{name} as a minus. Write {owner}['{name}'].")
    }
}
