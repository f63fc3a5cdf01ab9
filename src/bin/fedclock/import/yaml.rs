//! YAML as a tree of text. Aliases share their node, and what they would expand to is bounded.

use std::collections::BTreeMap;
use std::rc::Rc;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

const DEPTH: usize = 64;
/// For the bytes of all values, with every alias written out.
const LIMIT_MIB: usize = 4;

pub(super) struct Node {
    pub(super) content: Content,
    pub(super) line: usize,
    size: usize,
    height: usize,
}

pub(super) enum Content {
    Null,
    /// The systems hand values to a command line, so a number is text until a setting takes it.
    Text(String),
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

impl Node {
    fn new(content: Content, line: usize) -> Self {
        let size = if let Content::Text(text) = &content { text.len() + 1 } else { 1 };
        Self { content, line, size, height: 1 }
    }
}

/// What the launchers' PyYAML makes of a value without quotes. To it, digits after a leading 0 are octal.
fn unquoted(text: String) -> Content {
    if matches!(&*text, "" | "~" | "null" | "Null" | "NULL" | "None") {
        return Content::Null;
    }
    let octal = text.starts_with('0').then(|| u64::from_str_radix(&text, 8).ok()).flatten();
    Content::Text(octal.map_or(text, |number| number.to_string()))
}

/// The first document.
pub(super) fn parse(text: &str) -> Result<Rc<Node>, String> {
    let mut parser = Parser::new_from_str(text);
    let mut anchors = BTreeMap::new();
    let mut open: Vec<(usize, Node)> = Vec::new();
    loop {
        let (event, marker) = parser
            .next_token()
            .map_err(|cause| format!("line {}: this is not valid YAML: {}", cause.marker().line(), cause.info()))?;
        let line = marker.line();
        let too_deep = || format!("line {line}: the file is nested more than the limit of {DEPTH} deep");
        let (anchor, node) = match event {
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == DEPTH => return Err(too_deep()),
            Event::SequenceStart(anchor, _) => {
                open.push((anchor, Node::new(Content::List(Vec::new()), line)));
                continue;
            }
            Event::MappingStart(anchor, _) => {
                open.push((anchor, Node::new(Content::Map(Vec::new()), line)));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                open.pop().map(|(anchor, node)| (anchor, Rc::new(node))).expect("the parser pairs ends with starts")
            }
            Event::Scalar(text, style, anchor, _) => {
                let content = if style == TScalarStyle::Plain { unquoted(text) } else { Content::Text(text) };
                (anchor, Rc::new(Node::new(content, line)))
            }
            Event::Alias(anchor) => {
                (0, anchors.get(&anchor).cloned().ok_or_else(|| format!("line {line}: an alias holds itself"))?)
            }
            Event::StreamEnd => return Ok(Rc::new(Node::new(Content::Null, line))),
            Event::Nothing | Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => continue,
        };
        // Anchors count from 1, so no alias asks for 0.
        anchors.insert(anchor, Rc::clone(&node));
        let Some((_, parent)) = open.last_mut() else { return Ok(node) };
        (parent.size, parent.height) = (parent.size + node.size, parent.height.max(node.height + 1));
        if parent.size > LIMIT_MIB << 20 {
            return Err(format!("line {line}: the file's aliases expand past the limit of {LIMIT_MIB} MiB"));
        } else if parent.height > DEPTH {
            return Err(too_deep());
        }
        if let Content::List(children) | Content::Map(children) = &mut parent.content {
            children.push(node);
        }
    }
}
