//! A Markdown page, in the parts that can be tested.

use std::fs;

use markdown::mdast::Node;

use super::block::Block;
use crate::support::repository;

#[derive(Default)]
pub struct Page {
    /// From the root of the repository.
    pub path: String,
    blocks: Vec<Block>,
    /// Inline code, each with its `PAGE:LINE`.
    pub spans: Vec<(String, String)>,
    /// The targets of links and images, each with its `PAGE:LINE`.
    pub links: Vec<(String, String)>,
    pub anchors: Vec<String>,
    /// The cells of all tables, as plain text.
    pub rows: Vec<Vec<String>>,
}

impl Page {
    pub fn read(path: &str) -> Self {
        let text = fs::read_to_string(repository().join(path)).unwrap_or_else(|cause| panic!("{path}: {cause}"));
        Self::parse(path, &text)
    }

    pub fn parse(path: &str, text: &str) -> Self {
        let mut page = Self { path: path.into(), ..Self::default() };
        page.collect(&markdown::to_mdast(text, &markdown::ParseOptions::gfm()).unwrap());
        page
    }

    /// The Markdown at the root, in `docs` and in each example.
    pub fn all() -> Vec<Self> {
        let list = |directory: &str| -> Vec<String> {
            let entries = fs::read_dir(repository().join(directory)).into_iter().flatten();
            entries.map(|entry| format!("{directory}{}", entry.unwrap().file_name().display())).collect()
        };
        let in_examples = list("examples/").into_iter().flat_map(|example| list(&format!("{example}/")));
        let paths = list("").into_iter().chain(list("docs/")).chain(in_examples);
        paths.filter(|path| path.ends_with(".md")).map(|path| Self::read(&path)).collect()
    }

    fn collect(&mut self, node: &Node) {
        let place = format!("{}:{}", self.path, node.position().map_or(0, |position| position.start.line));
        match node {
            Node::Code(code) => self.blocks.push(Block::new(place, code.lang.as_deref(), &code.value)),
            Node::InlineCode(code) => self.spans.push((place, code.value.replace('\n', " "))),
            Node::Link(link) => self.links.push((place, link.url.clone())),
            Node::Image(image) => self.links.push((place, image.url.clone())),
            Node::Definition(definition) => self.links.push((place, definition.url.clone())),
            Node::Heading(_) => self.anchors.push(anchor(&node.to_string())),
            Node::TableRow(row) => self.rows.push(row.children.iter().map(Node::to_string).collect()),
            _ => {}
        }
        node.children().into_iter().flatten().for_each(|child| self.collect(child));
    }

    /// The first block with this text in it that is not yet covered.
    #[track_caller]
    pub fn block(&self, part: &str) -> &Block {
        let block = self.blocks.iter().find(|block| block.cover().is_none() && block.text.contains(part));
        block.unwrap_or_else(|| panic!("{} has no further block with {part:?}", self.path))
    }

    /// The first inline code that starts so.
    #[track_caller]
    pub fn span(&self, start: &str) -> &str {
        let span = self.spans.iter().find(|(_, text)| text.starts_with(start));
        &span.unwrap_or_else(|| panic!("{} has no inline code that starts with {start:?}", self.path)).1
    }

    /// Runs the blocks that need no set-up, and gives the places of those that nothing covers.
    pub fn uncovered(&self) -> Vec<&str> {
        self.blocks.iter().filter(|block| block.cover().is_none()).for_each(Block::run_if_self_contained);
        self.blocks.iter().filter(|block| block.cover().is_none()).map(|block| &*block.place).collect()
    }

    pub fn finish(&self) {
        let uncovered = self.uncovered();
        assert!(
            uncovered.is_empty(),
            "no test covers these blocks: {uncovered:?}. Add them to a walk in tests/cases/docs"
        );
        if std::env::var_os("BOOTWRIGHT_LIST_BLOCKS").is_some() {
            self.blocks.iter().for_each(|block| eprintln!("{} {:?}", block.place, block.cover().unwrap()));
        }
    }
}

/// As GitHub makes one from a heading.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}
