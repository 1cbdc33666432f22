//! Files with keys stay private and out of git. These tests need git, openssl, strace and unshare.

use std::os::unix::process::ExitStatusExt;

use crate::support::format_1::{create_format_1_site, read_fixture};
use crate::support::{LAB_SITE, Site, assert_contains};

/// Runs `script`, and returns the files that `git add .` then stages.
#[track_caller]
fn list_added_files(site: &Site, script: &str) -> Vec<String> {
    let stdout = site.run_script(&format!("{{ {script}; }} >&2; git init -q; git add .; git ls-files"));
    stdout.lines().map(String::from).collect()
}

#[test]
fn ignores_key_files_in_git_after_every_command() {
    for script in [
        "$0 build",
        "$0 build -o .",
        "$0 build -o configs/lab",
        "$0 build --secrets 'my [keys].yaml'",
        "mkdir vault; touch vault/keys; ln -s vault/keys .secrets; $0 build --secrets .secrets; rm .secrets",
        "$0 render w1 -o w1.json",
        "$0 render w1 >w1.json",
        "$0 kubeconfig >admin.conf",
        "$0 kubeconfig -o admin.conf",
        "$0 certs",
        "$0 build; rm .gitignore out/.gitignore; $0 build",
        "mkdir pki; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca \
         -keyout pki/ca.key -out pki/ca.crt; $0 secrets import pki; rm -r pki",
    ] {
        let mut added_files = list_added_files(&Site::from_text(LAB_SITE), script);
        added_files.retain(|name| !name.ends_with(".gitignore") && name != ".lab.files");
        assert_eq!(added_files, ["firesteel.lock", "site.yaml"], "{script}");
    }
}

#[test]
fn ignores_key_files_in_git_after_install_or_export() {
    for script in [
        "$0 install waiting",
        "$0 export matchbox -o matchbox --url http://192.0.2.3 --expose-keys",
    ] {
        let added_files = list_added_files(&create_format_1_site(), script);
        assert!(added_files.contains(&"site.yaml".into()));
        assert!(
            !added_files
                .iter()
                .any(|name| name == "secrets.yaml" || name.ends_with(".ign")),
            "{added_files:?}"
        );
    }
}

#[test]
fn does_not_ignore_user_files_in_git() {
    let site = Site::create_empty()
        .with_file("lab/site.yaml", LAB_SITE)
        .with_file("shared/own.ign", "{}")
        .with_file("shared/.gitignore", "*.log");
    let added_files = list_added_files(
        &site,
        "git init -q; $0 -s lab build -o shared; $0 -s lab render w1 -o w1.ign",
    );
    let expected_files =
        ".gitignore lab/.gitignore lab/firesteel.lock lab/site.yaml shared/.gitignore shared/.lab.files shared/own.ign";
    assert_eq!(added_files.join(" "), expected_files);

    let gitignore = site.read_file("shared/.gitignore");
    site.expect_success("-s lab build -o shared");
    assert!(gitignore.starts_with("*.log\n") && site.read_file("shared/.gitignore") == gitignore);
}

/// strace delivers the signal at each `link` and `rename` system call of a build in turn.
#[test]
fn leaves_no_hidden_key_file_if_build_is_killed() {
    for (signal, signal_number, is_rebuild) in [("KILL", 9, false), ("KILL", 9, true), ("INT", 2, true)] {
        let mut kill_count = 0;
        for system_calls in ["/^link", "/^rename"] {
            for call_number in 1.. {
                let site = Site::from_text(LAB_SITE);
                if is_rebuild {
                    site.expect_success("build");
                    site.edit_site("dns: [192.0.2.1]", "dns: [192.0.2.2]");
                }
                let injection = format!("{system_calls}:signal={signal}:when={call_number}");
                // Tests that run in a background job inherit an ignored SIGINT.
                let script =
                    format!("exec env --default-signal=INT strace -o /dev/null -e inject={injection} $0 build");
                let output = site.try_run_script(&[], &script);
                let hidden_key_files = site.list_hidden_key_files();
                assert!(hidden_key_files.is_empty(), "{injection}: {hidden_key_files:?}");
                if output.status.signal() != Some(signal_number) {
                    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                    break;
                }
                kill_count += 1;
                site.expect_success("build");
                assert_eq!(site.read_file("out/w2.ign"), site.expect_success("render w2"));
            }
        }
        assert!(kill_count >= 4, "{kill_count}");
    }
}

#[test]
fn refuses_readable_secrets_on_read_only_mount() {
    let site = create_format_1_site();
    let render_read_only = |file_mode, arguments: &str| {
        site.set_mode("secrets.yaml", file_mode);
        let script = format!("mount --bind -o ro . .; cd \"$PWD\"; $0 render cp1 {arguments}");
        let output = site.try_run_script(&["unshare", "--mount", "--map-root-user"], &script);
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let (exit_code, stderr) = render_read_only(0o644, "");
    assert_contains(&stderr, "secrets.yaml has mode 0644");
    assert_eq!(exit_code, Some(1));
    for (file_mode, arguments) in [(0o600, ""), (0o440, ""), (0o644, "--secrets - <secrets.yaml")] {
        let (exit_code, stderr) = render_read_only(file_mode, arguments);
        assert_eq!(exit_code, Some(0), "{stderr}");
    }
    assert_eq!(site.read_file("firesteel.lock"), read_fixture("firesteel.lock"));
}
