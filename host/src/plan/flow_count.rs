//! Counts the commas and opening brackets that are YAML syntax, as opposed to those in strings and comments.
//!
//! The scanner buffers all tokens of a flow collection that could be a key before the parser emits an event for it,
//! so a count of events cannot bound its memory. This count is taken from the scanner's input.

use std::cell::Cell;

use saphyr_parser::input::SkipTabs;
use saphyr_parser::{Input, Parser, StrInput};

const INDICATORS: [char; 3] = [',', '[', '{'];

pub fn exceeds_indicator_limit(text: &str, limit: usize) -> bool {
    // This upper bound spares nearly every file a second parse.
    if text.len() <= limit || text.matches(INDICATORS).count() <= limit {
        return false;
    }
    let count = Cell::new(0);
    let input = CountingInput { inner: StrInput::new(text), previous: '\0', count: &count, limit };
    // The parse that builds the document reports any syntax error.
    Parser::new(input).take_while(Result::is_ok).for_each(drop);
    count.get() > limit
}

/// Fails the parse once `count` exceeds `limit`.
struct CountingInput<'a> {
    inner: StrInput<'a>,
    /// The last character that was consumed on its own.
    previous: char,
    count: &'a Cell<usize>,
    limit: usize,
}

impl Input for CountingInput<'_> {
    /// The scanner calls this after each flow indicator, and never directly after a character of a scalar.
    fn skip_ws_to_eol(&mut self, skip_tabs: SkipTabs) -> (usize, Result<SkipTabs, &'static str>) {
        if INDICATORS.contains(&std::mem::take(&mut self.previous)) {
            self.count.update(|count| count + 1);
        }
        if self.count.get() > self.limit {
            return (0, Err("too many flow indicators"));
        }
        self.inner.skip_ws_to_eol(skip_tabs)
    }

    fn skip(&mut self) {
        self.previous = self.inner.peek();
        self.inner.skip();
    }

    fn skip_n(&mut self, count: usize) {
        self.inner.skip_n(count);
    }

    fn lookahead(&mut self, count: usize) {
        self.inner.lookahead(count);
    }

    fn buflen(&self) -> usize {
        self.inner.buflen()
    }

    fn bufmaxlen(&self) -> usize {
        self.inner.bufmaxlen()
    }

    fn raw_read_ch(&mut self) -> char {
        self.inner.raw_read_ch()
    }

    fn raw_read_non_breakz_ch(&mut self) -> Option<char> {
        self.inner.raw_read_non_breakz_ch()
    }

    fn peek(&self) -> char {
        self.inner.peek()
    }

    fn peek_nth(&self, index: usize) -> char {
        self.inner.peek_nth(index)
    }

    fn peek_opt(&self) -> Option<char> {
        self.inner.peek_opt()
    }
}
