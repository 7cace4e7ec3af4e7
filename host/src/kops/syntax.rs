//! Parses statements into the subset of bash that `model` evaluates.

use super::shell::{ACTIVE, SUBSTITUTION, Statement};
use super::{Read, Refusal};

const SEPARATOR: &str = "\0;";
/// Tokens that end a sequence of commands.
const TERMINATORS: [&str; 10] = ["then", "elif", "else", "fi", "do", "done", "esac", "}", "\0)", "\0;;"];
/// Each `elif`, `&&` and `||` is a level too.
const MAX_DEPTH: usize = 64;

pub struct Command {
    pub line: usize,
    pub node: Node,
}

pub enum Node {
    Simple(Simple),
    Assign {
        is_local: bool,
        assignments: Vec<(String, Value)>,
    },
    Sequence(Vec<Command>),
    Pipeline(Vec<Command>),
    Subshell(Box<Command>),
    /// The condition and both branches. `!`, `&&` and `||` are parsed into this too.
    If(Box<[Command; 3]>),
    /// Only sets the exit status: `true` is 0.
    Status(bool),
    /// The condition and the body.
    While(Box<[Command; 2]>),
    For {
        name: String,
        items: Vec<Word>,
        body: Box<Command>,
    },
    Case {
        subject: Word,
        arms: Vec<(Vec<Word>, Command)>,
    },
    /// Writes a conf file to this path. `script` has read its content.
    WriteConf(Word),
    /// A command that `script` has translated into a key of the step.
    Setting,
}

#[derive(Default)]
pub struct Simple {
    pub words: Vec<Word>,
    pub stdin: Option<Word>,
    /// From `IFS=VALUE` before the command.
    pub field_separator: Option<Word>,
    /// Standard output goes to standard error or `/dev/null`.
    pub discards_stdout: bool,
}

pub enum Value {
    Scalar(Word),
    Array(Vec<Word>),
}

pub type Word = Vec<Part>;

pub enum Part {
    Text(String),
    /// The expression between `${` and `}`.
    Parameter(String),
    Substitution(Command),
}

/// The line and the name of each command whose name is a literal.
pub type CommandNames = Vec<(usize, String)>;

struct Parser<'a> {
    statements: &'a [Statement],
    statement_index: usize,
    token_index: usize,
    depth: usize,
    names: &'a mut CommandNames,
}

/// Returns the first command and the number of statements that it spans. An error has no line if the input ends early.
pub fn parse_command(statements: &[Statement], names: &mut CommandNames) -> Read<(Command, usize)> {
    let mut parser = Parser { statements, statement_index: 0, token_index: 0, depth: 0, names };
    let command = parser.parse_list()?;
    if !parser.accept(SEPARATOR) || parser.token_index != 0 {
        return Err(parser.syntax_error());
    }
    Ok((command, parser.statement_index))
}

/// Splits a token into text and parameters. `None` if it has an operator or another kind of expansion.
pub fn parse_token(token: &str) -> Option<Word> {
    let mut pieces = token.split(ACTIVE);
    let mut parts = vec![Part::Text(pieces.next()?.into())];
    for piece in pieces {
        let (expression, text) = piece.strip_prefix('{')?.split_once('}')?;
        parts.extend([Part::Parameter(expression.into()), Part::Text(text.into())]);
    }
    parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
    Some(parts)
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn split_assignment(token: &str) -> Option<(&str, &str)> {
    token.split_once('=').filter(|(name, _)| is_variable_name(name))
}

fn is_operator(token: &str) -> bool {
    token.strip_prefix(ACTIVE).is_some_and(|rest| rest.starts_with(['|', '&', ';', '<', '>', '(', ')']))
}

fn build_if(line: usize, condition: Command, on_success: Node, on_failure: Node) -> Command {
    let [on_success, on_failure] = [on_success, on_failure].map(|node| Command { line, node });
    Command { line, node: Node::If(Box::new([condition, on_success, on_failure])) }
}

fn negate(command: Command) -> Command {
    build_if(command.line, command, Node::Status(false), Node::Status(true))
}

impl<'a> Parser<'a> {
    fn peek_at(&self, offset: usize) -> Option<&'a str> {
        let statement = self.statements.get(self.statement_index)?;
        Some(statement.tokens.get(self.token_index + offset).map_or(SEPARATOR, String::as_str))
    }

    fn peek(&self) -> Option<&'a str> {
        self.peek_at(0)
    }

    fn peek_word(&self) -> Option<&'a str> {
        self.peek().filter(|token| !is_operator(token))
    }

    fn current_line(&self) -> usize {
        self.statements.get(self.statement_index).map_or(1, |statement| statement.line)
    }

    fn advance(&mut self) {
        self.token_index += 1;
        if self.statements.get(self.statement_index).is_some_and(|current| self.token_index > current.tokens.len()) {
            (self.statement_index, self.token_index) = (self.statement_index + 1, 0);
        }
    }

    fn accept(&mut self, token: &str) -> bool {
        let is_next = self.peek() == Some(token);
        if is_next {
            self.advance();
        }
        is_next
    }

    fn skip_separators(&mut self) {
        while self.accept(SEPARATOR) {}
    }

    fn syntax_error(&self) -> Refusal {
        match self.peek() {
            Some(_) => Refusal::at(self.current_line(), "unsupported shell syntax or redirection"),
            None => Refusal::whole("the script is truncated: it ends inside a command"),
        }
    }

    fn expect(&mut self, token: &str) -> Read<()> {
        if self.accept(token) { Ok(()) } else { Err(self.syntax_error()) }
    }

    fn increase_depth(&mut self) -> Read<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Refusal::at(self.current_line(), format!("commands are nested more than {MAX_DEPTH} deep")));
        }
        Ok(())
    }

    fn parse_sequence(&mut self) -> Read<Command> {
        let (line, mut commands) = (self.current_line(), Vec::new());
        self.skip_separators();
        while self.peek().is_some_and(|token| !TERMINATORS.contains(&token)) {
            commands.push(self.parse_list()?);
            if self.peek() != Some("\0)") {
                self.expect(SEPARATOR)?;
                self.skip_separators();
            }
        }
        Ok(Command { line, node: Node::Sequence(commands) })
    }

    fn parse_sequence_until(&mut self, terminator: &str) -> Read<Command> {
        let sequence = self.parse_sequence()?;
        self.expect(terminator)?;
        Ok(sequence)
    }

    /// Pipelines joined by `&&` and `||`.
    fn parse_list(&mut self) -> Read<Command> {
        let (line, outer_depth) = (self.current_line(), self.depth);
        self.increase_depth()?;
        let mut list = self.parse_pipeline()?;
        while let Some(operator @ ("\0&&" | "\0||")) = self.peek() {
            self.advance();
            self.increase_depth()?;
            let right = self.parse_pipeline()?.node;
            list = match operator {
                "\0&&" => build_if(line, list, right, Node::Status(false)),
                _ => build_if(line, list, Node::Status(true), right),
            };
        }
        self.depth = outer_depth;
        Ok(list)
    }

    fn parse_pipeline(&mut self) -> Read<Command> {
        let (line, is_negated) = (self.current_line(), self.accept("!"));
        let mut pipeline = Command { line, node: self.parse_node()? };
        if self.peek() == Some("\0|") {
            let mut stages = vec![pipeline];
            while self.accept("\0|") {
                self.skip_separators();
                stages.push(Command { line, node: self.parse_node()? });
            }
            pipeline = Command { line, node: Node::Pipeline(stages) };
        }
        Ok(if is_negated { negate(pipeline) } else { pipeline })
    }

    fn parse_node(&mut self) -> Read<Node> {
        if self.accept("if") {
            self.parse_if()
        } else if self.accept("while") {
            Ok(Node::While(Box::new([self.parse_sequence_until("do")?, self.parse_sequence_until("done")?])))
        } else if self.accept("until") {
            Ok(Node::While(Box::new([negate(self.parse_sequence_until("do")?), self.parse_sequence_until("done")?])))
        } else if self.accept("for") {
            self.parse_for()
        } else if self.accept("case") {
            self.parse_case()
        } else if self.accept("[[") {
            Ok(self.parse_test()?.node)
        } else if self.accept("{") {
            Ok(self.parse_sequence_until("}")?.node)
        } else if self.accept("\0(") {
            Ok(Node::Subshell(self.parse_sequence_until("\0)")?.into()))
        } else if self.accept("local") || self.accept("declare") {
            self.parse_assignments(true)
        } else if self.accept("readonly")
            || self.peek().and_then(split_assignment).is_some_and(|(name, _)| name != "IFS")
        {
            self.parse_assignments(false)
        } else {
            self.parse_simple()
        }
    }

    /// The rest of `[[ … ]]`. Each condition between `&&` and `||` becomes a `test` command.
    fn parse_test(&mut self) -> Read<Command> {
        let (line, mut conjunction) = (self.current_line(), self.parse_condition()?);
        while self.accept("\0&&") {
            conjunction = build_if(line, conjunction, self.parse_condition()?.node, Node::Status(false));
        }
        if self.accept("\0||") {
            return Ok(build_if(line, conjunction, Node::Status(true), self.parse_test()?.node));
        }
        self.expect("]]")?;
        Ok(conjunction)
    }

    fn parse_condition(&mut self) -> Read<Command> {
        self.increase_depth()?;
        let (line, mut words) = (self.current_line(), vec![vec![Part::Text("test".into())]]);
        while self.peek_word().is_some_and(|token| token != "]]") {
            words.push(self.parse_word("")?);
        }
        Ok(Command { line, node: Node::Simple(Simple { words, ..Simple::default() }) })
    }

    fn parse_if(&mut self) -> Read<Node> {
        let (condition, on_success) = (self.parse_sequence_until("then")?, self.parse_sequence()?);
        let line = self.current_line();
        let on_failure = if self.accept("elif") {
            self.increase_depth()?;
            self.parse_if()?
        } else if self.accept("else") {
            self.parse_sequence_until("fi")?.node
        } else {
            self.expect("fi")?;
            Node::Status(true)
        };
        Ok(Node::If(Box::new([condition, on_success, Command { line, node: on_failure }])))
    }

    fn parse_for(&mut self) -> Read<Node> {
        let name = self.peek().filter(|name| is_variable_name(name)).ok_or_else(|| self.syntax_error())?;
        self.advance();
        self.expect("in")?;
        let mut items = Vec::new();
        while self.peek_word().is_some() {
            items.push(self.parse_word("")?);
        }
        self.skip_separators();
        self.expect("do")?;
        Ok(Node::For { name: name.into(), items, body: self.parse_sequence_until("done")?.into() })
    }

    fn parse_case(&mut self) -> Read<Node> {
        let (subject, mut arms) = (self.parse_word("")?, Vec::new());
        self.expect("in")?;
        self.skip_separators();
        while !self.accept("esac") {
            let mut patterns = vec![self.parse_word("")?];
            while self.accept("\0|") {
                patterns.push(self.parse_word("")?);
            }
            self.expect("\0)")?;
            arms.push((patterns, self.parse_sequence()?));
            if self.peek() != Some("esac") {
                self.expect("\0;;")?;
                self.skip_separators();
            }
        }
        Ok(Node::Case { subject, arms })
    }

    fn parse_assignments(&mut self, is_local: bool) -> Read<Node> {
        while self.accept("-r") || self.accept("-a") || self.accept("-ar") || self.accept("-ra") {}
        let mut assignments = Vec::new();
        while let Some(token) = self.peek_word() {
            let (name, value) = match split_assignment(token) {
                Some((name, "")) if self.peek_at(1) == Some("\0(") => (name, Value::Array(self.parse_array()?)),
                Some((name, _)) => (name, Value::Scalar(self.parse_word(&format!("{name}="))?)),
                None if is_local && is_variable_name(token) => {
                    self.advance();
                    (token, Value::Array(Vec::new()))
                }
                None => return Err(self.syntax_error()),
            };
            assignments.push((name.into(), value));
        }
        Ok(Node::Assign { is_local, assignments })
    }

    /// Starts at `NAME=`.
    fn parse_array(&mut self) -> Read<Vec<Word>> {
        self.advance();
        self.expect("\0(")?;
        self.skip_separators();
        let mut items = Vec::new();
        while !self.accept("\0)") {
            items.push(self.parse_word("")?);
            self.skip_separators();
        }
        Ok(items)
    }

    fn parse_simple(&mut self) -> Read<Node> {
        let (line, mut simple) = (self.current_line(), Simple::default());
        if self.peek().is_some_and(|token| token.starts_with("IFS=")) {
            simple.field_separator = Some(self.parse_word("IFS=")?);
        }
        simple.words.push(self.parse_word("")?);
        if let Some([Part::Text(name)]) = simple.words.first().map(Vec::as_slice) {
            self.names.push((line, name.clone()));
        }
        loop {
            let token_count = match [0, 1, 2].map(|offset| self.peek_at(offset).unwrap_or(SEPARATOR)) {
                ["2", "\0>&", "1"] | ["2", "\0>", "/dev/null"] => 3,
                ["\0>&", "2", _] | ["\0>", "/dev/null", _] => {
                    simple.discards_stdout = true;
                    2
                }
                _ => 0,
            };
            if token_count > 0 {
                self.token_index += token_count;
            } else if self.accept("\0<<<") {
                simple.stdin = Some(self.parse_word("")?);
            } else if self.accept("\0<") {
                self.expect("\0<")?;
                self.expect("\0(")?;
                simple.stdin = Some(vec![Part::Substitution(self.parse_sequence_until("\0)")?)]);
            } else if self.peek_word().is_some() {
                simple.words.push(self.parse_word("")?);
            } else {
                return Ok(Node::Simple(simple));
            }
        }
    }

    /// Drops `prefix` from the start of the word.
    fn parse_word(&mut self, mut prefix: &str) -> Read<Word> {
        let mut word = Word::new();
        loop {
            let token = self.peek().and_then(|token| token.strip_prefix(prefix)).ok_or_else(|| self.syntax_error())?;
            let before_substitution = token.strip_suffix(SUBSTITUTION);
            word.extend(parse_token(before_substitution.unwrap_or(token)).ok_or_else(|| self.syntax_error())?);
            self.advance();
            if before_substitution.is_none() {
                return Ok(word);
            }
            word.push(Part::Substitution(self.parse_sequence_until("\0)")?));
            prefix = "";
        }
    }
}
