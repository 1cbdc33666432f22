//! A random valid site builds, and `ignition-validate` accepts its configs.

use std::fs;
use std::process::Command;

use crate::support::Site;
use crate::support::random_site::generate_site;

#[test]
fn builds_random_sites_that_ignition_accepts() {
    for seed in 0..30 {
        let text = generate_site(seed);
        let site = Site::from_text(&text);
        let output = site.build_command("build").output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        let has_findings = stderr.contains("found in");
        assert!(
            output.status.success() && !has_findings,
            "seed {seed}:\n{text}\n{stderr}"
        );

        for entry in fs::read_dir(site.get_path("out")).unwrap() {
            let path = entry.unwrap().path();
            if path.extension().is_some_and(|extension| extension == "ign") {
                let output = Command::new("ignition-validate").arg(path).output();
                let output = output.expect("failed to run ignition-validate");
                assert!(
                    output.status.success() && output.stdout.is_empty(),
                    "seed {seed}: {output:?}"
                );
            }
        }
    }
}
