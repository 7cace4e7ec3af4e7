//! What expressions mean.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::{Expr, Operator, Part, Reference, Template};
use crate::plan::node::Key;
use crate::plan::source::MAX_PROBLEMS;
use crate::plan::yaml::{MAX_DEPTH, MAX_EXPANSION};
use crate::plan::{Location, Node, Problem, Value, did_you_mean};

pub enum Fault {
    /// There is no such thing, which `??` may make up for.
    Undefined(String),
    Wrong(String),
    /// Only a run can tell.
    Unknown,
}

pub trait Scope {
    fn lookup(&self, reference: &Reference) -> Result<Value, Fault>;
}

struct Evaluator<'a> {
    scope: &'a dyn Scope,
    /// How much has been copied in so far.
    expanded: usize,
}

impl Node {
    /// A copy with every expression replaced by its value. One that fails becomes unknown.
    pub fn evaluate(&self, scope: &dyn Scope, problems: &mut Vec<Problem>) -> Self {
        Evaluator { scope, expanded: 0 }.node(self, problems)
    }
}

impl Evaluator<'_> {
    fn node(&mut self, node: &Node, problems: &mut Vec<Problem>) -> Node {
        let value = match &node.value {
            Value::List(items) => Value::List(items.iter().map(|item| self.node(item, problems)).collect()),
            Value::Map(entries) => {
                let evaluate_entry = |(key, item): &(Key, Node)| {
                    let is_computed = key.is_computed || matches!(item.value, Value::Template(_));
                    (Key { is_computed, ..key.clone() }, self.node(item, problems))
                };
                Value::Map(entries.iter().map(evaluate_entry).collect())
            }
            Value::Template(_) if problems.len() >= MAX_PROBLEMS => Value::Unknown,
            Value::Template(template) => match self.template(template) {
                Ok(value) => relocated(value, node.at),
                Err(Fault::Unknown) => Value::Unknown,
                Err(Fault::Undefined(cause) | Fault::Wrong(cause)) => {
                    problems.push(node.at.problem(cause));
                    Value::Unknown
                }
            },
            other => other.clone(),
        };
        value.at(node.at)
    }

    fn template(&mut self, Template(parts): &Template) -> Result<Value, Fault> {
        if let [Part::Expr(alone)] = &parts[..] {
            return self.value(alone);
        }
        let mut text = String::new();
        for part in parts {
            match part {
                Part::Text(literal) => text.push_str(literal),
                Part::Expr(expr) => {
                    let value = self.value(expr)?;
                    let wrong = || Fault::Wrong(format!("{} cannot be part of a text", value.shown()));
                    text.push_str(value.scalar().ok_or_else(wrong)?);
                }
            }
        }
        Ok(Value::Text(text))
    }

    fn value(&mut self, expr: &Expr) -> Result<Value, Fault> {
        let boolean = |truth: bool| Value::Plain(truth.to_string());
        let value = match expr {
            Expr::Literal(value) => value.clone(),
            Expr::Reference(reference) => self.lookup(reference)?,
            Expr::Index(base, index) => {
                let (base, index) = (self.value(base)?, self.value(index)?);
                let name = index.scalar().ok_or_else(|| Fault::Wrong(format!("{} is no index", index.shown())))?;
                element(&base, name)?.clone()
            }
            Expr::Not(inner) => boolean(!self.truth(inner)?),
            Expr::Conditional(parts) => {
                let [condition, then, otherwise] = &**parts;
                let chosen = if self.truth(condition)? { then } else { otherwise };
                self.value(chosen)?
            }
            Expr::Binary(left, Operator::Default, right) => match self.value(left) {
                Ok(Value::Null) | Err(Fault::Undefined(_)) => self.value(right)?,
                result => result?,
            },
            Expr::Binary(left, Operator::Or, right) => boolean(self.truth(left)? || self.truth(right)?),
            Expr::Binary(left, Operator::And, right) => boolean(self.truth(left)? && self.truth(right)?),
            Expr::Binary(left, operator, right) => {
                boolean(compare(&self.value(left)?, *operator, &self.value(right)?)?)
            }
        };
        if matches!(value, Value::Unknown) { Err(Fault::Unknown) } else { Ok(value) }
    }

    fn lookup(&mut self, reference: &Reference) -> Result<Value, Fault> {
        if self.expanded > MAX_EXPANSION {
            // It has been reported once.
            return Err(Fault::Unknown);
        }
        let value = self.scope.lookup(reference)?;
        self.expanded += value.weight();
        if self.expanded > MAX_EXPANSION || value.depth() > MAX_DEPTH {
            return Err(Fault::Wrong(format!("expressions expand past the limit of 32 MiB and {MAX_DEPTH} levels")));
        }
        Ok(value)
    }

    fn truth(&mut self, expr: &Expr) -> Result<bool, Fault> {
        let value = self.value(expr)?;
        let wrong = || format!("expected true or false, found {}: compare it with `==` or `!=`", value.shown());
        value.boolean().ok_or_else(|| Fault::Wrong(wrong()))
    }
}

impl Reference {
    pub fn part_of<'a>(&self, var: &'a Value) -> Result<&'a Value, Fault> {
        self.path.iter().try_fold(var, |value, name| element(value, name))
    }
}

fn element<'a>(base: &'a Value, name: &str) -> Result<&'a Value, Fault> {
    match base {
        Value::Map(entries) => match entries.iter().find(|(key, _)| key.name == name) {
            Some((_, item)) => Ok(&item.value),
            None => {
                let hint = did_you_mean(name, entries.iter().map(|(key, _)| &*key.name));
                Err(Fault::Undefined(format!("there is no key `{name}`. {hint}")))
            }
        },
        Value::List(items) => match name.parse().ok().and_then(|position: usize| items.get(position)) {
            Some(item) => Ok(&item.value),
            None => Err(Fault::Undefined(format!("a list of {} has no item {name}: the first is 0", items.len()))),
        },
        Value::Null => Err(Fault::Undefined(format!("null has no `{name}`"))),
        Value::Unknown => Err(Fault::Unknown),
        other => Err(Fault::Wrong(format!("{} has no `{name}`: it is no list or map", other.shown()))),
    }
}

fn compare(left: &Value, operator: Operator, right: &Value) -> Result<bool, Fault> {
    if matches!(operator, Operator::Equal | Operator::NotEqual) {
        if !left.children().chain(right.children()).all(Node::is_known) {
            return Err(Fault::Unknown);
        }
        return Ok(equal(left, right) == (operator == Operator::Equal));
    }
    let number = |value: &Value| {
        let number = value.scalar().and_then(|text| text.parse::<f64>().ok()).filter(|number| number.is_finite());
        number.ok_or_else(|| Fault::Wrong(format!("only numbers have an order, and {} is none", value.shown())))
    };
    // A float cannot tell neighbours apart past 2^53, as in a time in nanoseconds.
    let whole = |value: &Value| value.scalar()?.parse::<i128>().ok();
    let order = match whole(left).zip(whole(right)) {
        Some((left, right)) => left.cmp(&right),
        None => number(left)?.partial_cmp(&number(right)?).unwrap_or(Ordering::Equal),
    };
    Ok(match operator {
        Operator::Less => order.is_lt(),
        Operator::LessOrEqual => order.is_le(),
        Operator::Greater => order.is_gt(),
        _ => order.is_ge(),
    })
}

/// Scalars are equal by spelling, so that version 1.30 is not 1.3.
fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Null, Value::Null) => true,
        (Value::List(left), Value::List(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(one, other)| equal(&one.value, &other.value))
        }
        (Value::Map(left), Value::Map(right)) => {
            let right: HashMap<_, _> = right.iter().map(|(key, item)| (&key.name, &item.value)).collect();
            let matched = |(key, one): &(Key, Node)| right.get(&key.name).is_some_and(|other| equal(&one.value, other));
            left.len() == right.len() && left.iter().all(matched)
        }
        _ if left.boolean().is_some() => left.boolean() == right.boolean(),
        _ => left.scalar().is_some() && left.scalar() == right.scalar(),
    }
}

/// A wrong value is reported where it is used.
fn relocated(value: Value, at: Location) -> Value {
    let moved = |node: Node| relocated(node.value, at).at(at);
    match value {
        Value::List(items) => Value::List(items.into_iter().map(moved).collect()),
        Value::Map(entries) => {
            Value::Map(entries.into_iter().map(|(key, item)| (Key { at, ..key }, moved(item))).collect())
        }
        other => other,
    }
}
