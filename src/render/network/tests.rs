use std::process::Command;

use super::*;
use crate::model::network::tests::{BONDED_MACHINE, resolve_sample_network};

fn format_generated_files(os: Os, machine_yaml: &str) -> String {
    let network = resolve_sample_network(machine_yaml);
    let format_item = |generated| match generated {
        Generated::File { path, mode, contents } => format!("==> {path} {mode:o}\n{contents}"),
        Generated::Unit { name, contents } => format!("==> {name}\n{contents}"),
    };
    let items: Vec<_> = render_network(os, &network, true)
        .into_iter()
        .map(format_item)
        .collect();
    items.join("\n")
}

#[test]
fn renders_dual_stack_bond_with_vlan() {
    insta::assert_snapshot!("networkd", format_generated_files(Os::Flatcar, BONDED_MACHINE));
    insta::assert_snapshot!("keyfiles", format_generated_files(Os::Fcos, BONDED_MACHINE));
}

#[test]
fn runs_post_up_commands_verbatim_and_continues_after_failure() {
    let network = resolve_sample_network(
        r#"{address: 192.0.2.5/24, network: {post_up: ["exit 1", "echo '%n $1' \"it's\"\necho b"]}}"#,
    );
    let [Generated::File { contents: script, .. }, ..] = render_post_up(&network) else {
        panic!("the first item is not the script");
    };
    let output = Command::new("bash").args(["-c", &script]).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "%n $1 it's\nb\n");
}
