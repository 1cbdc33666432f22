//! Validates every example, with its own versions and downloads, using `ignition-validate` and `systemd-analyze`.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Host, Testbed, get_repository_path};
use crate::support::list_examples;

#[test]
fn validates_every_example_with_ignition_validate_and_systemd_analyze() {
    for example_name in list_examples() {
        let site_path = get_repository_path(format!("examples/{example_name}/site.yaml"));
        let testbed = Testbed::create_empty();
        // The first build only creates the hosts. They get the configs of the second, which has no testbed overrides.
        testbed.build_site_file(&site_path);
        testbed.write_file("unmodified/site.yaml", json!({"include": [site_path]}).to_string());
        testbed.run_on_lan("firesteel --site unmodified/site.yaml build");

        for host in testbed.list_hosts() {
            let config_name = format!("unmodified/out/{}.ign", host.name);
            let ignition_warnings = testbed.run_on_lan(&format!("ignition-validate {config_name} 2>&1"));
            assert_eq!(ignition_warnings, "", "{} of {example_name}", host.name);

            host.install_config(&testbed.get_path(&config_name));
            let config = serde_json::from_str(&testbed.read_file(&config_name)).unwrap();
            assert_eq!(verify_units(&host, &config), "", "{} of {example_name}", host.name);
        }
    }
}

/// Returns the output of `systemd-analyze verify` for the units of `config`. Boots `host` without starting them.
fn verify_units(host: &Host, config: &Value) -> String {
    fs::write(host.get_disk_path("/etc/systemd/system/default.target"), "[Unit]\n").unwrap();
    host.power_on();
    let units = config["systemd"]["units"].as_array().unwrap();
    let unit_names: Vec<_> = units
        .iter()
        .filter(|unit| unit["mask"] != true)
        .map(|unit| unit["name"].as_str().unwrap())
        .collect();
    // systemd checks that each program exists. Only the programs that the machine would download get a stub.
    let warnings = host.run_script(&format!(
        r#"for env_file in /etc/firesteel/downloads/*.env; do
             (source "$env_file"; install -D /usr/bin/true "$INTO/$(basename "$env_file" .env)")
           done
           mount -t tmpfs tmpfs /tmp
           systemd-analyze verify --man=no {} 2>&1"#,
        unit_names.join(" ")
    ));
    host.power_off();
    warnings
}
