//! Limits on a template's nesting, work and output. Handlebars has none, and a stack overflow aborts the process.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use handlebars::template::{ExpressionSpecBuilder, HelperTemplate, Parameter, TemplateElement};
use handlebars::{
    BlockContext, Context, Handlebars, Helper, HelperDef, HelperResult, Output, RenderContext, RenderError,
    RenderErrorReason, Renderable, Template,
};
use serde_json::Value as Json;

pub const MAX_DEPTH: usize = 100;
const MAX_STEPS: usize = 500_000;
const MAX_OUTPUT_BYTES: usize = 32 << 20;
/// Copying this much text into a partial's context counts as one step.
const BYTES_PER_STEP: usize = 256;
/// Not a valid identifier, so it cannot collide with a name in a template.
const GUARD_HELPER: &str = "<guard>";

/// Returns the byte offset of the first tag in `text` that is nested more than [`MAX_DEPTH`] levels deep.
///
/// This precedes compilation, because building and dropping the syntax tree are recursive.
pub fn find_excessive_nesting(text: &str) -> Option<usize> {
    // The depth outside each open block. An `{{else if}}` adds a level that the block's end tag also closes.
    let mut outer_depths = Vec::new();
    let mut depth = 0;
    let mut offset = 0;
    while let Some(distance) = text[offset..].find("{{") {
        let start = offset + distance;
        let tag = &text[start + 2..];
        let find_offset_after = |delimiter: &str| match tag.find(delimiter) {
            Some(length) => start + 2 + length + delimiter.len(),
            None => text.len(),
        };
        let is_escaped = text[..start].ends_with('\\') && !text[..start].ends_with("\\\\");
        if is_escaped {
            offset = start + if tag.starts_with("{{") { 4 } else { 2 };
        } else if tag.starts_with("!--") {
            offset = find_offset_after("--}}");
        } else if tag.starts_with('!') {
            offset = find_offset_after("}}");
        } else if tag.starts_with("{{") {
            offset = find_offset_after("{{{{/");
        } else {
            let (length, bracket_depth) = measure_tag(tag);
            let content = tag[..length].trim_matches(|c: char| c.is_whitespace() || c == '~');
            if content.starts_with('#') {
                outer_depths.push(depth);
                depth += 1;
            } else if content.starts_with('/') {
                depth = outer_depths.pop().unwrap_or_default();
            } else if content.starts_with('^') || content.starts_with("else") {
                depth += usize::from(!outer_depths.is_empty() && content.contains(char::is_whitespace));
            }
            if depth + bracket_depth > MAX_DEPTH {
                return Some(start);
            }
            offset = start + 2 + length;
        }
    }
    None
}

/// Returns the length of `tag` up to its closing `}}`, and the greatest depth of subexpressions and literals in it.
fn measure_tag(tag: &str) -> (usize, usize) {
    let (mut depth, mut max_depth) = (0_usize, 0);
    let mut quote = None;
    let mut characters = tag.char_indices();
    while let Some((index, character)) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => _ = characters.next(),
            (Some(opening), _) if opening == character => quote = None,
            (None, '"' | '\'') => quote = Some(character),
            (None, '(' | '[' | '{') => depth += 1,
            (None, '}') if depth == 0 => return (index, max_depth),
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        max_depth = max_depth.max(depth);
    }
    (tag.len(), max_depth)
}

/// Wraps `template`, and the body of every block and partial in it, in a call of [`Guard`].
pub fn insert_guards(template: &mut Template) {
    for element in &mut template.elements {
        match element {
            TemplateElement::HelperBlock(block) => {
                block.template.iter_mut().for_each(insert_guards);
                block.inverse.iter_mut().for_each(insert_guards);
            }
            TemplateElement::DecoratorBlock(block) | TemplateElement::PartialBlock(block) => {
                block.template.iter_mut().for_each(insert_guards);
            }
            _ => {}
        }
    }
    let call = ExpressionSpecBuilder::default()
        .name(Parameter::Name(GUARD_HELPER.into()))
        .params(Vec::new())
        .hash(Default::default())
        .omit_pre_ws(false)
        .omit_pro_ws(false)
        .build()
        .expect("every required field is set");
    let mut guard = HelperTemplate::new(call, true, false);
    guard.template = Some(std::mem::take(template));
    template.elements.push(TemplateElement::HelperBlock(Box::new(guard)));
}

/// Renders a template that [`insert_guards`] has prepared.
pub fn render_guarded(template: &Template, registry: &Handlebars, context: &Context) -> Result<String, RenderError> {
    let mut render_context = RenderContext::new(None);
    render_context.register_local_helper(GUARD_HELPER, Box::new(Guard::default()));
    template.renders(registry, context, &mut render_context)
}

/// Returns the message of `error`, if an exceeded limit caused it.
pub fn get_exceeded_limit(error: &RenderError) -> Option<String> {
    match error.reason() {
        RenderErrorReason::IOError(cause) if cause.kind() == io::ErrorKind::QuotaExceeded => Some(cause.to_string()),
        _ => None,
    }
}

pub fn check_output_size(byte_count: usize) -> io::Result<()> {
    if byte_count > MAX_OUTPUT_BYTES {
        return Err(create_limit_error(format!("{} MiB of output", MAX_OUTPUT_BYTES >> 20)));
    }
    Ok(())
}

/// Returns an I/O error, because [`Output`] can return no other type.
fn create_limit_error(limit: String) -> io::Error {
    io::Error::new(
        io::ErrorKind::QuotaExceeded,
        format!("this template exceeds the limit of {limit}"),
    )
}

/// A block helper that renders its body within the limits. The counters are atomic because helpers must be `Sync`.
#[derive(Default)]
struct Guard {
    depth: AtomicUsize,
    step_count: AtomicUsize,
}

impl HelperDef for Guard {
    fn call<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        registry: &'reg Handlebars<'reg>,
        context: &'rc Context,
        render_context: &mut RenderContext<'reg, 'rc>,
        output: &mut dyn Output,
    ) -> HelperResult {
        let Some(body) = helper.template() else { return Ok(()) };
        if self.depth.fetch_add(1, Ordering::Relaxed) > MAX_DEPTH {
            return Err(create_limit_error(format!("{MAX_DEPTH} nested blocks and partials")).into());
        }
        // A partial gets a copy of its context, which a recursive call can double each time.
        let copied_context = render_context.block().and_then(BlockContext::base_value);
        let steps = 1 + body.elements.len() + copied_context.map_or(0, estimate_size) / BYTES_PER_STEP;
        if self.step_count.fetch_add(steps, Ordering::Relaxed) + steps > MAX_STEPS {
            return Err(create_limit_error(format!("{MAX_STEPS} steps")).into());
        }
        let mut limited_output = LimitedOutput {
            inner: output,
            byte_count: 0,
        };
        body.render(registry, context, render_context, &mut limited_output)?;
        self.depth.fetch_sub(1, Ordering::Relaxed);
        Ok(())
    }
}

/// Returns the approximate number of bytes that `value` occupies in memory.
fn estimate_size(value: &Json) -> usize {
    let heap_size = match value {
        Json::String(text) => text.len(),
        Json::Array(items) => items.iter().map(estimate_size).sum(),
        Json::Object(fields) => fields.iter().map(|(key, field)| key.len() + estimate_size(field)).sum(),
        _ => 0,
    };
    size_of::<Json>() + heap_size
}

struct LimitedOutput<'a> {
    inner: &'a mut dyn Output,
    byte_count: usize,
}

impl Output for LimitedOutput<'_> {
    fn write(&mut self, text: &str) -> io::Result<()> {
        self.byte_count += text.len();
        check_output_size(self.byte_count)?;
        self.inner.write(text)
    }
}
