//! Handlebars templates: the built-in ones under `ignition/`, and the site's own.

mod helpers;
mod limits;

use std::sync::Arc;

use handlebars::{Context, Handlebars, RenderError, RenderErrorReason, Template, TemplateError};

use crate::cache::Cache;
use crate::diagnostic::{Diagnostic, Source, Span};
use crate::site::{Site, builtin};
use crate::tree::Spanned;

const MAX_CACHED_TEMPLATES: usize = 4096;
const BRACES_HELP: &str = "write `\\{{` for two literal braces";

pub struct Templates<'a> {
    site: &'a Site,
    registry: Handlebars<'static>,
    /// By template text. Each is compiled on first use, since one machine needs few of them.
    compiled: Cache<String, Arc<Result<Template, CompileError>>>,
}

enum CompileError {
    Syntax(TemplateError),
    /// The byte offset of the tag that exceeds [`limits::MAX_DEPTH`].
    Nesting(usize),
}

impl<'a> Templates<'a> {
    pub fn create_registry(site: &'a Site) -> Self {
        let mut registry = Handlebars::new();
        registry.set_strict_mode(true);
        registry.register_escape_fn(handlebars::no_escape);
        helpers::register_helpers(&mut registry);
        Self {
            site,
            registry,
            compiled: Cache::with_capacity(MAX_CACHED_TEMPLATES),
        }
    }

    /// Renders the template at `path`, the value of a `template` key in the site or in a built-in profile.
    pub fn render_template(&self, path: &Spanned<String>, context: &Context) -> Result<String, Diagnostic> {
        let site_source = if builtin::contains_span(&path.span) {
            None
        } else {
            self.site.get_file(&path.span, path)
        };
        let site_text = site_source.map(|source| source.text.as_str());
        let Some(text) = site_text.or_else(|| builtin::get_template(path)) else {
            return Err(Diagnostic::create_error("a path cannot contain references").with_label(&path.span, ""));
        };
        // Built-in scripts are not templates, so that shellcheck can read them.
        let is_builtin_script = site_source.is_none() && path.ends_with(".sh");
        if is_builtin_script || !text.contains("{{") {
            return Ok(text.into());
        }

        let compiled = self.compiled.get_or_compute(text, || compile_template(text).into());
        let result = match &*compiled {
            Ok(template) => limits::render_guarded(template, &self.registry, context)
                .map_err(|error| convert_render_error(&error, site_source)),
            Err(error) => Err(convert_compile_error(error, site_source)),
        };
        result.map_err(|diagnostic| diagnostic.with_label(&path.span, "in this template"))
    }
}

fn compile_template(text: &str) -> Result<Template, CompileError> {
    if let Some(offset) = limits::find_excessive_nesting(text) {
        return Err(CompileError::Nesting(offset));
    }
    let mut template = Template::compile(text).map_err(CompileError::Syntax)?;
    limits::insert_guards(&mut template);
    Ok(template)
}

/// `source` is the template's file, or `None` for a built-in template.
fn convert_compile_error(error: &CompileError, source: Option<&Arc<Source>>) -> Diagnostic {
    match error {
        CompileError::Syntax(error) => {
            let message = format!("this is not valid Handlebars: {}", error.reason());
            create_error(message, find_tag_span(source, error.pos()), BRACES_HELP)
        }
        CompileError::Nesting(offset) => {
            let max_depth = limits::MAX_DEPTH;
            let message = format!("this template exceeds the limit of {max_depth} levels of nesting");
            let span = source.map(|source| Span::from_range(source, *offset..offset + "{{".len()));
            create_error(
                message,
                span,
                "use fewer nested blocks, `else if` branches or subexpressions",
            )
        }
    }
}

/// `source` is the template's file, or `None` for a built-in template.
fn convert_render_error(error: &RenderError, source: Option<&Arc<Source>>) -> Diagnostic {
    let span = find_tag_span(source, error.line_no.zip(error.column_no));
    if let Some(message) = limits::get_exceeded_limit(error) {
        let help = "check for a partial that includes itself, and for nested loops";
        let mut diagnostic = create_error(message, span, help);
        diagnostic.is_fatal = true;
        return diagnostic;
    }
    let message = match error.reason() {
        RenderErrorReason::MissingVariable(Some(path)) => format!("undefined reference `{{{{{path}}}}}`"),
        reason => format!("this template cannot be rendered: {reason}"),
    };
    create_error(message, span, BRACES_HELP)
}

fn create_error(message: String, span: Option<Span>, help: &str) -> Diagnostic {
    let error = Diagnostic::create_error(message).with_help(help);
    match span {
        Some(span) => error.with_label(&span, ""),
        None => error,
    }
}

/// Returns the span from `position`, a 1-based (line, column) in `source`, to the end of the tag there.
fn find_tag_span(source: Option<&Arc<Source>>, position: Option<(usize, usize)>) -> Option<Span> {
    let source = source?;
    let (line, column) = position?;
    let text = &source.text;
    let preceding_lines = text.split_inclusive('\n').take(line.saturating_sub(1));
    let line_offset: usize = preceding_lines.map(str::len).sum();
    let preceding_characters = text[line_offset..].chars().take(column.saturating_sub(1));
    let start = line_offset + preceding_characters.map(char::len_utf8).sum::<usize>();
    let end = match text[start..].find("}}") {
        Some(distance) => start + distance + "}}".len(),
        None => text.len(),
    };
    Some(Span::from_range(source, start..end))
}
