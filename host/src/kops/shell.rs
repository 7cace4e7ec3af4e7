//! Splits bash into statements, and those into tokens. Quoting, spacing and comments do not survive it.

use super::{Read, Refusal};

/// Starts whatever bash acts on: an operator or an expansion. Text without it is only text.
/// No script can forge it, since one that holds a NUL is refused.
pub const ACTIVE: char = '\0';

/// Ends the token before the tokens of a command substitution.
pub const SUBSTITUTION: &str = "\0`";

const OPERATORS: [&str; 15] = ["<<<", "<<-", "<<", ">>", ">&", "&&", "||", ";;", "|", "&", ";", "<", ">", "(", ")"];
const MAX_NESTING: usize = 8;

#[derive(Clone, Default)]
pub struct Statement {
    pub line: usize,
    /// The tokens of a command substitution stand among them, after a word that ends in [`SUBSTITUTION`].
    pub tokens: Vec<String>,
    pub heredoc: Option<String>,
}

/// A here-document whose text starts on the next line.
struct Pending {
    statement: usize,
    delimiter: String,
    is_quoted: bool,
}

struct Lexer<'a> {
    rest: &'a str,
    line: usize,
    done: Vec<Statement>,
    current: Statement,
    pending: Option<Pending>,
}

pub fn is_text(token: &str) -> bool {
    !token.contains(ACTIVE)
}

pub fn statements(text: &str) -> Read<Vec<Statement>> {
    if let Some((before, _)) = text.split_once(ACTIVE) {
        return Err(Refusal::at(before.matches('\n').count() + 1, "this line holds a NUL character"));
    }
    let mut lexer = Lexer { rest: text, line: 1, done: Vec::new(), current: Statement::default(), pending: None };
    while lexer.skip_blanks() {
        lexer.advance()?;
    }
    lexer.end_line()?;
    Ok(lexer.done)
}

impl Lexer<'_> {
    fn refuse(&self, message: &str) -> Refusal {
        Refusal::at(self.line, message)
    }

    fn next(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let next = characters.next()?;
        self.rest = characters.as_str();
        self.line += usize::from(next == '\n');
        Some(next)
    }

    fn eat(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text) else { return false };
        (self.rest, self.line) = (rest, self.line + text.matches('\n').count());
        true
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        let taken: String = self.rest.chars().take_while(|c| wanted(*c)).collect();
        self.eat(&taken);
        taken
    }

    /// Skips a comment too. False at the end of the text.
    fn skip_blanks(&mut self) -> bool {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.eat("#") {
            self.take_while(|c| c != '\n');
        }
        if self.current.tokens.is_empty() {
            self.current.line = self.line;
        }
        !self.rest.is_empty()
    }

    fn operator(&mut self) -> Option<&'static str> {
        OPERATORS.into_iter().find(|operator| self.eat(operator))
    }

    fn push_operator(&mut self, operator: &str) {
        self.current.tokens.push(format!("{ACTIVE}{operator}"));
    }

    fn end_statement(&mut self) {
        if !self.current.tokens.is_empty() {
            let next = Statement { line: self.line, ..Statement::default() };
            self.done.push(std::mem::replace(&mut self.current, next));
        }
    }

    fn advance(&mut self) -> Read<()> {
        if self.eat("\n") {
            let continues = matches!(self.current.tokens.last().map(String::as_str), Some("\0|" | "\0||" | "\0&&"));
            return if continues && self.pending.is_none() { Ok(()) } else { self.end_line() };
        }
        match self.operator() {
            Some(";") => self.end_statement(),
            Some(";;") => {
                self.end_statement();
                self.push_operator(";;");
                self.end_statement();
            }
            Some("<<") => self.start_heredoc()?,
            Some(operator) => self.push_operator(operator),
            None => {
                self.word(0, ')')?;
                // So that it does not matter what shares a line with these.
                let tokens: Vec<&str> = self.current.tokens.iter().take(6).map(String::as_str).collect();
                if let ["then" | "do" | "else" | "{"] = tokens.as_slice() {
                    self.end_statement();
                } else if let ["function", _, "{"] | ["function", _, "\0(", "\0)", "{"] | [_, "\0(", "\0)", "{"] =
                    tokens.as_slice()
                {
                    let brace = self.current.tokens.pop();
                    self.end_statement();
                    self.current.tokens.extend(brace);
                    self.end_statement();
                }
            }
        }
        Ok(())
    }

    fn start_heredoc(&mut self) -> Read<()> {
        self.take_while(|c| c == ' ' || c == '\t');
        let written = self.take_while(|c| !c.is_whitespace() && !"|&;<>()".contains(c));
        let unquoted = ['\'', '"'].into_iter().find_map(|quote| written.strip_circumfix(quote, quote));
        let delimiter = unquoted.unwrap_or(&written);
        if self.pending.is_some() || !super::is_plain_name(delimiter) {
            return Err(self.refuse("this here-document is not understood: write it as << 'EOF', one to a line"));
        }
        self.pending =
            Some(Pending { statement: self.done.len(), delimiter: delimiter.into(), is_quoted: unquoted.is_some() });
        self.push_operator("<<");
        Ok(())
    }

    fn end_line(&mut self) -> Read<()> {
        self.end_statement();
        let Some(Pending { statement, delimiter, is_quoted }) = self.pending.take() else { return Ok(()) };
        let start = self.done.get(statement).map_or(self.line, |statement| statement.line);
        let mut text = String::new();
        loop {
            if self.rest.is_empty() {
                let is_padded = text.lines().any(|line| line.trim() == delimiter);
                let hint = if is_padded { ". Remove the spaces around that word" } else { "" };
                let cause = format!("this here-document never ends: no line is just {delimiter}{hint}");
                return Err(Refusal::at(start, cause));
            }
            let line = self.take_while(|c| c != '\n');
            if line == delimiter {
                break;
            } else if !is_quoted && line.contains(['$', '`', '\\']) {
                return Err(
                    self.refuse(&format!("bash would expand this line: write the value, and quote '{delimiter}'"))
                );
            }
            text.extend(line.chars().chain(self.next()));
        }
        self.done.get_mut(statement).into_iter().for_each(|statement| statement.heredoc = Some(text.clone()));
        Ok(())
    }

    /// `closer` ends the command substitution that the word is in.
    fn word(&mut self, depth: usize, closer: char) -> Read<()> {
        let (mut word, mut in_quotes, start) = (String::new(), false, self.line);
        let unclosed = || Refusal::at(start, "a quote on this line is never closed");
        loop {
            if !in_quotes && self.rest.chars().next().is_none_or(|c| c == closer || " \t\n|&;<>()".contains(c)) {
                self.current.tokens.push(word);
                return Ok(());
            }
            match self.next().ok_or_else(unclosed)? {
                '"' => in_quotes = !in_quotes,
                '\\' => match self.next() {
                    Some('\n') => {}
                    Some(c) if !in_quotes || "$`\"\\".contains(c) => word.push(c),
                    other => word.extend(['\\'].into_iter().chain(other)),
                },
                '`' => self.substitution(&mut word, depth, '`')?,
                '$' if self.skip_arithmetic() => word.extend([ACTIVE, '{', '?', '}']),
                '$' if self.eat("(") => self.substitution(&mut word, depth, ')')?,
                '$' => word += &self.expansion(in_quotes)?,
                c if in_quotes => word.push(c),
                '\'' => {
                    word += &self.take_while(|c| c != '\'');
                    self.next().ok_or_else(unclosed)?;
                }
                '\r' => {
                    return Err(self.refuse("this line ends in CRLF and the first does not: use one kind of line end"));
                }
                '~' if word.is_empty() || word.ends_with(':') || word.len() > 1 && word.ends_with('=') => {
                    word.extend([ACTIVE, '~'])
                }
                '{' if !word.is_empty() || self.rest.starts_with(|c: char| !c.is_whitespace()) => {
                    word.extend([ACTIVE, ','])
                }
                c => word.push(c),
            }
        }
    }

    /// After a `$`, skips `((…))` if it assigns and runs nothing. Its value is then as unknown as that of `$?`.
    fn skip_arithmetic(&mut self) -> bool {
        let Some(rest) = self.rest.strip_prefix("((") else { return false };
        let after = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || " _+-*/%${}".contains(c));
        let is_pure = rest.strip_suffix(after).is_some_and(|inner| !inner.contains("++") && !inner.contains("--"));
        after.strip_prefix("))").filter(|_| is_pure).map(|rest| self.rest = rest).is_some()
    }

    /// After a `$`. `$name` and `${name}` give the same.
    fn expansion(&mut self, in_quotes: bool) -> Read<String> {
        let name = match self.rest.chars().next() {
            Some('{') => {
                self.next();
                let inner = self.take_while(|c| !"}$`'\"\n".contains(c));
                self.eat("}")
                    .then_some(inner)
                    .ok_or_else(|| self.refuse("this ${…} is not understood: write its value"))?
            }
            Some(c) if c.is_ascii_alphabetic() || c == '_' => {
                self.take_while(|c| c.is_ascii_alphanumeric() || c == '_')
            }
            Some(c) if c.is_ascii_digit() || "*@#?-$![".contains(c) => self.next().into_iter().collect(),
            Some('\'' | '"') if !in_quotes => return Err(self.refuse("$'…' is not understood: use plain quotes")),
            _ => return Ok("$".into()),
        };
        Ok(format!("{ACTIVE}{{{name}}}"))
    }

    fn substitution(&mut self, word: &mut String, depth: usize, closer: char) -> Read<()> {
        let start = self.line;
        if depth == MAX_NESTING {
            return Err(self.refuse("command substitutions are nested too deeply"));
        }
        self.current.tokens.push(format!("{}{SUBSTITUTION}", std::mem::take(word)));
        while self.skip_blanks() {
            if self.eat(&closer.to_string()) {
                self.push_operator(")");
                return Ok(());
            }
            match self.eat("\n").then_some(";").or_else(|| self.operator()) {
                Some(operator) => self.push_operator(operator),
                None => self.word(depth + 1, closer)?,
            }
        }
        Err(Refusal::at(start, "a command substitution on this line is never closed"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(text: &str) -> Vec<Vec<String>> {
        statements(text).unwrap().into_iter().map(|statement| statement.tokens).collect()
    }

    #[test]
    fn spelling_does_not_matter() {
        assert_eq!(tokens("f(){ a \"${b}\" `c d`;}"), tokens("f ()\n{\n  'a' $b \\\n \"$( c  d )\" # e\n}\n"));
    }

    #[test]
    fn only_what_bash_leaves_alone_is_text() {
        for text in ["'$a'", r#""\$a""#, r"\~", "a#b", "a$", "'{a,b}'", "\"a;b\""] {
            assert!(tokens(text).concat().iter().all(|token| is_text(token)), "{text}");
        }
        for text in ["$a", "\"$a\"", "a=~/b", "a={b,c}", "\"`a`\"", "$((1))", "$[1]", "a>b", "a&"] {
            assert!(!tokens(text).concat().iter().all(|token| is_text(token)), "{text}");
        }
    }

    #[test]
    fn lines_are_counted_through_quotes_and_here_documents() {
        let found = statements("a 'x\ny'\ncat <<'E' > f; b\n1\n\nE\nc |\n d\ne").unwrap();
        assert_eq!(found.iter().map(|statement| statement.line).collect::<Vec<_>>(), [1, 3, 3, 7, 9]);
        assert_eq!(found[1].heredoc.as_deref(), Some("1\n\n"));
    }
}
