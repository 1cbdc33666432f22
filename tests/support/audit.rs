//! Runs `audit` on configs that a test constructs.

use serde_json::Value as Json;

use crate::support::Site;

/// Audits `configs` as the machines `m0`, `m1`, ..., and returns one `SEVERITY RULE: MESSAGE` line per finding.
pub fn audit_configs(configs: &[Json], options: &str) -> String {
    let site = Site::create_empty();
    for (index, config) in configs.iter().enumerate() {
        site.write_file(&format!("in/m{index}.ign"), config.to_string());
    }
    let mut command = site.build_command(&format!("audit in --format json {options}"));
    let output = command.output().unwrap();
    let report: Json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["passed"], output.status.success());
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(format_finding)
        .collect()
}

fn format_finding(finding: &Json) -> String {
    let [severity, rule, message] = ["severity", "rule", "message"].map(|key| finding[key].as_str().unwrap());
    format!("{severity} {rule}: {message}\n")
}
