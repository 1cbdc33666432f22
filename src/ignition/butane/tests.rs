use super::translate::translate_layer;
use crate::diagnostic::Diagnostics;
use crate::ignition::config::Config;
use crate::tree::parse_test_yaml;

fn translate_text(layer: &str) -> Result<Config, Diagnostics> {
    translate_layer(&parse_test_yaml(layer), &|path| Ok(format!("rendered {path}")))
}

fn collect_error_messages(layer: &str) -> Vec<String> {
    let mut messages = Vec::new();
    for error in translate_text(layer).unwrap_err().0 {
        let (span, _) = &error.labels[0];
        messages.push(format!("{}: {}", span.compute_line_number(), error.message));
    }
    messages
}

#[test]
fn sets_overwrite_by_default_for_files_with_contents() {
    let config = translate_text(
        "storage: {files: [
            {path: /a, contents: {inline: x}},
            {path: /b, contents: {inline: x}, overwrite: false},
            {path: /c, append: [{inline: x}]}]}",
    );
    let files = config.unwrap().storage.files;
    let overwrites: Vec<_> = files.iter().map(|file| file.overwrite).collect();
    assert_eq!(overwrites, [Some(true), Some(false), None]);
}

#[test]
fn renders_templates_for_files_units_and_dropins() {
    let config = translate_text(
        "storage: {files: [{path: /a, contents: {template: f}}]}\n\
         systemd: {units: [{name: u.service, template: u, dropins: [{name: d.conf, template: d}]}]}",
    );
    let config = config.unwrap();
    assert_eq!(
        config.storage.files[0].contents.decode_contents().unwrap(),
        b"rendered f"
    );
    assert_eq!(config.systemd.units[0].contents.as_deref(), Some("rendered u"));
    assert_eq!(
        config.systemd.units[0].dropins[0].contents.as_deref(),
        Some("rendered d")
    );
}

#[test]
fn selects_oldest_spec_that_supports_every_field() {
    let select_version = |field| {
        translate_text(&format!("storage: {{luks: [{{name: v, {field}}}]}}"))
            .unwrap()
            .ignition
            .version
    };
    assert_eq!(select_version("clevis: {tpm2: true}"), "3.3.0");
    for field in [
        "discard: true",
        "open_options: [-r]",
        "clevis: {tang: [{advertisement: '{}'}]}",
        "key_file: {source: 'arn:aws:s3:::b/k'}",
    ] {
        assert_eq!(select_version(field), "3.4.0", "{field}");
    }
}

#[test]
fn rejects_newline_and_escapes_percent_in_mount_option() {
    let format_layer = |option| {
        format!(
            "storage: {{filesystems: [{{device: /dev/b, path: /var/x, format: xfs, with_mount_unit: true, mount_options: [{option}]}}]}}"
        )
    };
    assert_eq!(
        collect_error_messages(&format_layer(r#""a\nType=b""#)),
        [r#"1: "a\nType=b" cannot be written on one line of a mount unit"#]
    );
    let config = translate_text(&format_layer("size=5%")).unwrap();
    let contents = config.find_unit("var-x.mount").unwrap().contents.as_ref().unwrap();
    assert!(contents.contains("\nOptions=size=5%%\n"), "{contents}");
}

#[test]
fn reports_independent_errors_together() {
    let layer = "storage:
  files:
    - {mode: 0644}
    - {path: /a, contents: {inline: x, source: 'data:,x'}}
  links: [{path: /b}]
  filesystems: [{device: /dev/b, format: ext4, with_mount_unit: true}]
passwd: {users: [{uid: 5}]}";
    let expected = [
        "6: `with_mount_unit` requires the file system's `path`",
        "3: this file has no `path`",
        "4: the contents have more than one source",
        "5: this link has no `target`",
        "7: this user has no `name`",
    ];
    assert_eq!(collect_error_messages(layer), expected);
}
