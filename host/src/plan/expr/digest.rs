//! Hashes a value as the plan defines it, before a run evaluates it.

use sha2::{Digest, Sha256};

use super::{Expr, Part, Root, Scope};
use crate::plan::{Globals, Value};

/// Formatting, key order and comments do not affect the digest. The value of a referenced var does.
pub struct DefinitionHasher<'a> {
    globals: &'a Globals,
    digest: Sha256,
}

impl<'a> DefinitionHasher<'a> {
    pub fn new(globals: &'a Globals) -> Self {
        Self { globals, digest: Sha256::new() }
    }

    pub fn finish(self) -> String {
        hex::encode(&self.digest.finalize()[..16])
    }

    pub fn add_text(&mut self, text: &str) {
        self.add_tag(b't', text.len());
        self.digest.update(text);
    }

    fn add_tag(&mut self, tag: u8, number: usize) {
        self.digest.update([tag]);
        self.digest.update((number as u64).to_le_bytes());
    }

    pub fn add_value(&mut self, value: &Value) {
        match value {
            Value::Null | Value::Unknown => self.add_tag(b'n', 0),
            Value::Plain(text) | Value::Text(text) => self.add_text(text),
            Value::List(items) => {
                self.add_tag(b'l', items.len());
                items.iter().for_each(|item| self.add_value(&item.value));
            }
            Value::Map(entries) => {
                let mut entries: Vec<_> = entries.iter().collect();
                entries.sort_unstable_by_key(|(key, _)| &key.name);
                self.add_tag(b'm', entries.len());
                for (key, item) in entries {
                    self.add_text(&key.name);
                    self.add_value(&item.value);
                }
            }
            Value::Template(template) => {
                self.add_tag(b'e', template.0.len());
                for part in &template.0 {
                    match part {
                        Part::Text(text) => self.add_text(text),
                        Part::Expr(expr) => self.add_expression(expr),
                    }
                }
            }
        }
    }

    fn add_expression(&mut self, expr: &Expr) {
        match expr {
            Expr::Literal(value) => self.add_value(value),
            Expr::Reference(reference) if reference.root == Root::Vars => {
                self.add_value(&self.globals.lookup(reference).unwrap_or(Value::Unknown));
            }
            Expr::Reference(reference) => {
                self.add_tag(b'r', reference.root as usize);
                self.add_text(&reference.name);
                self.add_text(reference.field.as_deref().unwrap_or_default());
            }
            Expr::Not(inner) => self.add_operation(b'!', 0, &[inner]),
            Expr::Index(subject, index) => self.add_operation(b'[', 0, &[subject, index]),
            Expr::Binary(left, operator, right) => self.add_operation(b'o', *operator as usize, &[left, right]),
            Expr::Conditional(parts) => self.add_operation(b'?', 0, &parts.each_ref()),
        }
    }

    fn add_operation(&mut self, tag: u8, operator: usize, operands: &[&Expr]) {
        self.add_tag(tag, operator);
        operands.iter().for_each(|operand| self.add_expression(operand));
    }
}
