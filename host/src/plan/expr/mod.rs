//! `${{ … }}` expressions. A result is a value, and is never evaluated again.

mod digest;
mod eval;
mod parse;
#[cfg(test)]
mod properties;

use std::sync::Arc;

pub use self::digest::DefinitionHasher;
pub use self::eval::{Fault, Scope};
use super::node::{Node, Value};
use super::source::{Location, Problem};

pub struct Template(Vec<Part>);

enum Part {
    Text(String),
    Expr(Expr),
}

enum Expr {
    Literal(Value),
    /// Boxed, as the parser holds many of these on the stack for each level.
    Reference(Box<Reference>),
    Index(Box<Expr>, Box<Expr>),
    Not(Box<Expr>),
    Binary(Box<Expr>, Operator, Box<Expr>),
    Conditional(Box<[Expr; 3]>),
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Default,
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Root {
    Vars,
    Secrets,
    Env,
    Steps,
    Machine,
}

/// The start of a name, which is always spelled out so that a plan's graph is known before it runs.
pub struct Reference {
    pub root: Root,
    pub name: String,
    /// For a step: the output, `status` or `error`.
    pub field: Option<String>,
    /// For a var: the keys and items that are spelled out after its name, so that only that part is copied.
    path: Vec<String>,
}

impl Reference {
    /// Whether it asks how a step ended, which even a failed step can tell.
    pub fn is_about_ending(&self) -> bool {
        matches!(self.field.as_deref(), Some("status" | "error"))
    }
}

impl Expr {
    fn collect<'a>(&'a self, found: &mut Vec<&'a Reference>) {
        match self {
            Self::Literal(_) => {}
            Self::Reference(reference) => found.push(reference),
            Self::Not(inner) => inner.collect(found),
            Self::Index(left, right) | Self::Binary(left, _, right) => {
                [left, right].iter().for_each(|e| e.collect(found))
            }
            Self::Conditional(parts) => parts.iter().for_each(|part| part.collect(found)),
        }
    }
}

impl Node {
    /// Parses each text that holds `${{`. One that is malformed becomes unknown.
    pub(super) fn compile(&mut self, problems: &mut Vec<Problem>) {
        match &mut self.value {
            Value::Plain(text) | Value::Text(text) if text.contains("${{") => {
                let parsed = parse::template(text);
                self.become_template(parsed, problems);
            }
            Value::List(items) => items.iter_mut().for_each(|item| item.compile(problems)),
            Value::Map(entries) => {
                for (key, item) in entries {
                    if key.name.contains("${{") {
                        problems.push(key.at.problem("a key cannot hold an expression"));
                    }
                    item.compile(problems);
                }
            }
            _ => {}
        }
    }

    /// An `if` may leave out the `${{ }}`.
    pub(super) fn compile_condition(&mut self, problems: &mut Vec<Problem>) {
        if let Some(text) = self.value.scalar().filter(|_| self.value.boolean().is_none()) {
            let text = if text.contains("${{") { text.trim().to_owned() } else { format!("${{{{ {text} }}}}") };
            self.become_template(parse::template(&text), problems);
        }
    }

    fn become_template(&mut self, parsed: Result<Template, String>, problems: &mut Vec<Problem>) {
        self.value = parsed.map(|template| Value::Template(Arc::new(template))).unwrap_or_else(|cause| {
            problems.push(self.at.problem(format!("in an expression: {cause}")));
            Value::Unknown
        });
    }

    pub fn references(&self) -> Vec<(Location, &Reference)> {
        let Value::Template(template) = &self.value else {
            return self.value.children().flat_map(Self::references).collect();
        };
        let mut found = Vec::new();
        for part in &template.0 {
            if let Part::Expr(expr) = part {
                expr.collect(&mut found);
            }
        }
        found.into_iter().map(|reference| (self.at, reference)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    struct Fixed;

    impl Scope for Fixed {
        fn lookup(&self, reference: &Reference) -> Result<Value, Fault> {
            let vars = json!({"a-b": 2, "list": ["x", {"k": true}], "tricky": "${{ vars.a-b }}", "none": null});
            match (reference.root, vars.get(&reference.name)) {
                (Root::Steps, _) => Err(Fault::Unknown),
                (_, Some(found)) => reference.part_of(&Value::from_json(found, Location::default())).cloned(),
                (_, None) => Err(Fault::Undefined(format!("no {}", reference.name))),
            }
        }
    }

    fn evaluate(text: &str) -> Result<Value, String> {
        let (mut node, mut problems) = (Value::Text(text.into()).at(Location::default()), Vec::new());
        node.compile(&mut problems);
        let node = node.evaluate(&Fixed, &mut problems);
        problems.pop().map_or(Ok(node.value), |problem| Err(problem.message))
    }

    #[test]
    fn expressions_give_their_values() {
        let cases = [
            ("${{ vars.a-b }}s and ${{ vars.list[0] }}", "2s and x"),
            ("${{ vars.list[1].k && !(vars.a-b >= 10) }}", "true"),
            ("${{ vars.a-b == '2' ? 'it''s' : \"no\" }}", "it's"),
            ("${{ false ? 1 : false ? 2 : 1.30 }}", "1.30"),
            ("${{ env.MISSING ?? vars.none ?? vars.list[7] ?? '}}' }}", "}}"),
            ("${{ env.MISSING ?? 'a' == 'a' }}", "true"),
            ("${{ true || env.MISSING }}", "true"),
            ("${{ vars.none == null }}", "true"),
            ("${{ 1.30 == 1.3 }}", "false"),
            ("$${{ vars.a-b }} $HOME", "${{ vars.a-b }} $HOME"),
            ("${{ vars['tricky'] }}", "${{ vars.a-b }}"),
        ];
        for (text, expected) in cases {
            assert_eq!(evaluate(text).unwrap().scalar(), Some(expected), "{text}");
        }
    }

    #[test]
    fn alone_it_keeps_its_type() {
        assert!(matches!(evaluate("${{ vars.list }}"), Ok(Value::List(items)) if items.len() == 2));
        assert!(matches!(evaluate("a ${{ steps.x.y ?? 1 }}"), Ok(Value::Unknown)));
    }

    #[test]
    fn a_wrong_expression_says_why() {
        let cases = [
            ("${{ vars.missing }}", "no missing"),
            ("${{ var.a }}", "Did you mean `vars`?"),
            ("${{ vars.a-b ", "expected `}}`"),
            ("${{ 'open }}", "never closed"),
            ("x${{ vars.list }}", "a list cannot be part of a text"),
            ("${{ vars.list[1].j }}", "Did you mean `k`?"),
            ("${{ 'a' && true }}", "expected true or false"),
            ("${{ 'a' < 1 }}", "only numbers"),
            (&format!("${{{{ {}1 }}}}", "(".repeat(10_000)), "too long"),
        ];
        for (text, reason) in cases {
            let message = evaluate(text).err().unwrap();
            assert!(message.contains(reason), "{text}: {message}");
        }
    }
}
