//! Resource limits of user templates.

use super::fixtures::assert_build_error_at;
use crate::support::Site;

/// Returns a site whose `w1` has `/etc/example`, rendered from `template`.
fn create_template_site(template: &str) -> Site {
    let numbers: Vec<_> = (0..100).collect();
    let file = "{path: /etc/example, contents: {template: example.hbs}}";
    let layer = format!("params: {{numbers: {numbers:?}, tree: {{name: a, children: [{{name: b, children: []}}]}}}}");
    Site::create_lab("", "", &format!("{layer}\nstorage: {{files: [{file}]}}")).with_file("example.hbs", template)
}

#[test]
fn rejects_recursive_partial() {
    for (body, limit) in [
        ("{{> loop}}", "100 nested blocks and partials"),
        (
            "{{#if true}}{{#> loop}}x{{/loop}}{{/if}}",
            "100 nested blocks and partials",
        ),
        ("{{> loop left=this right=this}}", "500000 steps"),
    ] {
        let site = create_template_site(&format!(
            "text\n{{{{#*inline \"loop\"}}}}{body}{{{{/inline}}}}\n{{{{> loop}}}}\n"
        ));
        assert_build_error_at(&site, &format!("exceeds the limit of {limit}"), "example.hbs", "inline");
    }
}

#[test]
fn rejects_nested_loops_over_limits() {
    for (body, limit) in [
        (String::new(), "500000 steps"),
        ("x".repeat(10_000), "32 MiB of output"),
    ] {
        let loops = format!(
            "{}{body}{}",
            "{{#each @root.params.numbers}}".repeat(6),
            "{{/each}}".repeat(6)
        );
        let site = create_template_site(&format!("text\n{loops}\n"));
        assert_build_error_at(&site, &format!("exceeds the limit of {limit}"), "example.hbs", "#each");
    }
}

#[test]
fn rejects_deeply_nested_template_syntax() {
    let depth = 20_000;
    for tags in [
        format!("{}{}", "{{#if true}}".repeat(depth), "{{/if}}".repeat(depth)),
        format!("{{{{#if false}}}}{}{{{{/if}}}}", "{{else if false}}".repeat(depth)),
        format!("{{{{not {}true{}}}}}", "(not ".repeat(depth), ")".repeat(depth)),
        format!("{{{{len {}{}}}}}", "[".repeat(depth), "]".repeat(depth)),
    ] {
        let site = create_template_site(&format!("text\n{tags}\n"));
        assert_build_error_at(&site, "exceeds the limit of 100 levels of nesting", "example.hbs", "{{");
    }
}

#[test]
fn renders_templates_within_limits() {
    let tree = "{{#*inline \"node\"}}\n{{name}}:\n{{#each children}}\n  {{> node}}\n{{/each}}\n{{/inline}}\n{{> node params.tree}}\n";
    assert_eq!(
        create_template_site(tree).render_file("w1", "/etc/example"),
        "a:\n  b:\n"
    );
    let nested = format!("{}x{}", "{{#if true}}".repeat(100), "{{/if}}".repeat(100));
    assert_eq!(create_template_site(&nested).render_file("w1", "/etc/example"), "x");
    let subexpressions = format!("{{{{not {}true{}}}}}", "(not ".repeat(100), ")".repeat(100));
    assert_eq!(
        create_template_site(&subexpressions).render_file("w1", "/etc/example"),
        "false"
    );
    let loops = "{{#each params.numbers}}{{#each @root.params.numbers}}x{{/each}}{{/each}}";
    assert_eq!(
        create_template_site(loops).render_file("w1", "/etc/example"),
        "x".repeat(10_000)
    );
    let escaped = "\\{{#if}}{{!-- {{#if}} --}}".repeat(200);
    assert_eq!(
        create_template_site(&escaped).render_file("w1", "/etc/example"),
        "{{#if}}".repeat(200)
    );
}
