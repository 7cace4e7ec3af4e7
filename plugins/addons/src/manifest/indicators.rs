//! Counts the commas, colons and opening brackets that give structure to flow collections, without parsing.
//! Those inside strings, block scalars and comments are not counted. JSON is scanned as YAML.

#[derive(Default)]
struct Scanner {
    count: usize,
    flow_depth: usize,
    /// The quote that will close the current string.
    quote: Option<u8>,
    is_in_plain_scalar: bool,
    /// The column of the latest key or `-` outside a flow collection.
    parent_column: usize,
    /// Lines that are indented further than `parent_column` continue a block scalar or a plain one.
    has_open_scalar: bool,
}

pub fn count_flow_indicators(source: &str) -> usize {
    let mut scanner = Scanner::default();
    for line in source.lines() {
        scanner.scan_line(line.as_bytes());
    }
    scanner.count
}

impl Scanner {
    fn scan_line(&mut self, line: &[u8]) {
        let Some(indent) = line.iter().position(|byte| !byte.is_ascii_whitespace()) else { return };
        if self.has_open_scalar && indent > self.parent_column {
            return;
        }
        self.has_open_scalar = false;
        // Where the node starts that may turn out to be a key.
        let mut node_column = None;
        let mut bytes = line.iter().copied().enumerate().skip(indent);
        while let Some((column, byte)) = bytes.next() {
            if let Some(quote) = self.quote {
                if byte == quote {
                    self.quote = None;
                } else if byte == b'\\' && quote == b'"' {
                    bytes.next();
                }
                continue;
            }
            let (is_in_flow, starts_token) = (self.flow_depth > 0, !self.is_in_plain_scalar);
            let precedes_space = line.get(column + 1).is_none_or(u8::is_ascii_whitespace);
            match byte {
                b' ' | b'\t' => continue,
                b'#' if starts_token || column == indent || line[column - 1].is_ascii_whitespace() => break,
                b'-' | b'?' if starts_token && precedes_space && !is_in_flow => {
                    self.parent_column = column;
                    continue;
                }
                b':' if !is_in_flow && precedes_space => {
                    self.parent_column = node_column.take().unwrap_or(column);
                    self.is_in_plain_scalar = false;
                    continue;
                }
                b'|' | b'>' if starts_token && !is_in_flow => {
                    self.has_open_scalar = true;
                    return;
                }
                b'"' | b'\'' if starts_token => self.quote = Some(byte),
                // An anchor or a tag precedes its node.
                b'&' | b'!' if starts_token => {
                    let is_name = |byte: &&u8| !byte.is_ascii_whitespace() && !b",[]{}".contains(byte);
                    bytes.by_ref().take(line[column + 1..].iter().take_while(is_name).count()).for_each(drop);
                }
                b'[' | b'{' if starts_token || is_in_flow => {
                    self.flow_depth += 1;
                    self.count_indicator();
                }
                b']' | b'}' if is_in_flow => (self.flow_depth, self.is_in_plain_scalar) = (self.flow_depth - 1, false),
                b',' if is_in_flow => self.count_indicator(),
                b':' if is_in_flow && (starts_token || precedes_space) => self.count_indicator(),
                _ => self.is_in_plain_scalar = true,
            }
            node_column.get_or_insert(column);
        }
        if self.flow_depth == 0 {
            self.has_open_scalar = std::mem::take(&mut self.is_in_plain_scalar);
        }
    }

    fn count_indicator(&mut self) {
        self.count += 1;
        self.is_in_plain_scalar = false;
    }
}

#[cfg(test)]
mod tests {
    use super::count_flow_indicators;

    #[test]
    fn only_structural_indicators_are_counted() {
        for (source, expected) in [
            (r#"{"a": "[,\",", "b":[1,"\\",2]}"#, 7),
            ("a: 'it''s [,\n  {,'\nb: [c]", 1),
            ("a: it's [,\n  [, \"\nb: [c, d]", 2),
            ("- a: |\n    [, '\n\n    {,\n  b: [c, d] # [,\n# {,", 2),
            ("a:\n- >-\n  [,\n- &b !!seq [c, d's, 'e,']", 3),
            ("a:\n  b:\n    [c,\n    d]", 2),
        ] {
            assert_eq!(count_flow_indicators(source), expected, "{source}");
        }
    }
}
