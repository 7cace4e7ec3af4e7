//! The grammar, loosest first: `?:`, `||`, `&&`, comparisons, `??`, `!`, then `.name` and `[index]`.

use super::{Expr, Operator, Part, Reference, Root, Template};
use crate::plan::{Value, did_you_mean};

/// Bounds the depth of the tree, and so of every walk over it.
const MAX_TERMS: usize = 200;

const ROOTS: [(&str, Root); 5] = [
    ("vars", Root::Vars),
    ("secrets", Root::Secrets),
    ("env", Root::Env),
    ("steps", Root::Steps),
    ("machine", Root::Machine),
];

const LEVELS: [&[(&str, Operator)]; 4] = [
    &[("||", Operator::Or)],
    &[("&&", Operator::And)],
    &[
        ("==", Operator::Equal),
        ("!=", Operator::NotEqual),
        ("<=", Operator::LessOrEqual),
        (">=", Operator::GreaterOrEqual),
        ("<", Operator::Less),
        (">", Operator::Greater),
    ],
    &[("??", Operator::Default)],
];

type Parsed<T> = Result<T, String>;

pub fn template(mut text: &str) -> Parsed<Template> {
    let mut parts = Vec::new();
    while let Some((before, after)) = text.split_once("${{") {
        if let Some(before) = before.strip_suffix('$') {
            parts.push(Part::Text(format!("{before}${{{{")));
            text = after;
            continue;
        }
        parts.extend((!before.is_empty()).then(|| Part::Text(before.into())));
        let mut cursor = Cursor { rest: after, terms: 0 };
        parts.push(Part::Expr(cursor.expression()?));
        cursor.expect("}}")?;
        text = cursor.rest;
    }
    parts.extend((!text.is_empty()).then(|| Part::Text(text.into())));
    Ok(Template(parts))
}

/// What is spelled out after a step or a var becomes part of the reference.
fn indexed(mut base: Expr, index: Expr) -> Expr {
    match (&mut base, index) {
        (Expr::Reference(step), Expr::Literal(Value::Text(field)))
            if step.root == Root::Steps && step.field.is_none() =>
        {
            step.field = Some(field);
        }
        (Expr::Reference(var), Expr::Literal(Value::Text(key) | Value::Plain(key))) if var.root == Root::Vars => {
            var.path.push(key);
        }
        (_, index) => return Expr::Index(base.into(), index.into()),
    }
    base
}

struct Cursor<'a> {
    rest: &'a str,
    terms: usize,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.take(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    fn unexpected(&self, wanted: &str) -> String {
        match self.rest.split_whitespace().next() {
            Some(word) => format!("expected {wanted}, found `{word:.20}`"),
            None => format!("expected {wanted}, found the end"),
        }
    }

    fn count_term(&mut self) -> Parsed<()> {
        self.terms += 1;
        if self.terms > MAX_TERMS { Err(format!("it is too long: the limit is {MAX_TERMS} terms")) } else { Ok(()) }
    }

    fn take_while(&mut self, fits: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest.trim_start();
        let (taken, rest) = rest.split_at(rest.find(|c| !fits(c)).unwrap_or(rest.len()));
        self.rest = rest;
        taken
    }

    fn name(&mut self) -> Parsed<&'a str> {
        let name = self.take_while(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        if name.is_empty() { Err(self.unexpected("a name or a value")) } else { Ok(name) }
    }

    fn expression(&mut self) -> Parsed<Expr> {
        let condition = self.binary(0)?;
        if !self.take("?") {
            return Ok(condition);
        }
        let then = self.expression()?;
        self.expect(":")?;
        Ok(Expr::Conditional(Box::new([condition, then, self.expression()?])))
    }

    fn binary(&mut self, level: usize) -> Parsed<Expr> {
        let Some(operators) = LEVELS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some((_, operator)) = operators.iter().find(|(token, _)| self.take(token)) {
            left = Expr::Binary(left.into(), *operator, self.binary(level + 1)?.into());
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed<Expr> {
        self.count_term()?;
        if self.take("!") {
            return Ok(Expr::Not(self.unary()?.into()));
        }
        let mut expr = self.primary()?;
        while let Some(index) = self.index()? {
            expr = indexed(expr, index);
        }
        Ok(expr)
    }

    fn index(&mut self) -> Parsed<Option<Expr>> {
        if self.take(".") {
            self.count_term()?;
            return Ok(Some(Expr::Literal(Value::Text(self.name()?.into()))));
        }
        if !self.take("[") {
            return Ok(None);
        }
        let index = self.expression()?;
        self.expect("]").map(|()| Some(index))
    }

    fn primary(&mut self) -> Parsed<Expr> {
        if self.take("(") {
            let inner = self.expression()?;
            return self.expect(")").map(|()| inner);
        }
        if let Some(quote) = ["'", "\""].into_iter().find(|quote| self.take(quote)) {
            return self.quoted(quote).map(|text| Expr::Literal(Value::Text(text)));
        }
        if self.rest.trim_start().trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit()) {
            return Ok(Expr::Literal(Value::Plain(
                self.take_while(|c| c.is_ascii_digit() || c == '.' || c == '-').into(),
            )));
        }
        match self.name()? {
            "null" => Ok(Expr::Literal(Value::Null)),
            word @ ("true" | "false") => Ok(Expr::Literal(Value::Plain(word.into()))),
            word => self.reference(word),
        }
    }

    /// A quote is doubled to stand for itself.
    fn quoted(&mut self, quote: &str) -> Parsed<String> {
        let mut text = String::new();
        loop {
            let (part, rest) = self.rest.split_once(quote).ok_or("a quote is never closed")?;
            text.push_str(part);
            self.rest = rest.trim_prefix(quote);
            if !rest.starts_with(quote) {
                return Ok(text);
            }
            text.push_str(quote);
        }
    }

    fn reference(&mut self, word: &str) -> Parsed<Expr> {
        let unknown = || {
            format!("unknown name `{word}` (text goes in quotes). {}", did_you_mean(word, ROOTS.map(|(name, _)| name)))
        };
        let (_, root) = ROOTS.into_iter().find(|(name, _)| *name == word).ok_or_else(unknown)?;
        match self.index()? {
            Some(Expr::Literal(Value::Text(name))) => {
                Ok(Expr::Reference(Reference { root, name, field: None, path: Vec::new() }.into()))
            }
            _ => Err(format!("`{word}` is followed by a name, as in `{word}.NAME`")),
        }
    }
}
