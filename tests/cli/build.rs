//! `init`, `build`, `render`, `check` and `show`, and the files that they write.

mod identity;
mod key_files;

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{
    LAB_SITE, Site, assert_contains, assert_not_contains, list_examples, list_file_names, read_config_text,
};

const THIRD_WORKER: &str = "  - {name: w3, roles: [worker], mac: '52:54:00:00:00:23', address: 192.0.2.23/24}\n";

/// Returns the name and the text of each config in `out/`, sorted by name.
fn read_configs(site: &Site) -> Vec<(String, String)> {
    let mut configs = Vec::new();
    for name in list_file_names(&site.get_path("out")) {
        if name.ends_with(".ign") {
            let text = site.read_file(&format!("out/{name}"));
            configs.push((name, text));
        }
    }
    configs
}

#[test]
fn builds_identical_bytes_with_any_thread_count() {
    for example in list_examples() {
        let site = Site::copy_example(&example);
        site.expect_success("build");
        let expected_configs = read_configs(&site);
        fs::remove_dir_all(site.get_path("out")).unwrap();
        site.build_command("build")
            .env("RAYON_NUM_THREADS", "1")
            .assert()
            .success();
        assert!(
            !expected_configs.is_empty() && expected_configs == read_configs(&site),
            "{example}"
        );
        let (name, text) = &expected_configs[0];
        assert_eq!(
            &site.expect_success(&format!("render {}", name.trim_end_matches(".ign"))),
            text
        );
    }
}

#[test]
fn adds_and_removes_worker_without_changing_other_configs() {
    let site = Site::from_text(LAB_SITE);
    site.expect_success("build");
    let original_configs = read_configs(&site);
    site.write_file("site.yaml", format!("{LAB_SITE}{THIRD_WORKER}"))
        .expect_success("build");
    assert!(read_configs(&site)[..3] == original_configs && read_configs(&site)[3].0 == "w3.ign");

    site.write_file("out/w1-copy.ign", site.read_file("out/w1.ign"))
        .write_file("site.yaml", LAB_SITE);
    assert_contains(&site.expect_exit_code("build", 0), "Removed out/w3.ign");
    let names: Vec<_> = read_configs(&site).into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["cp1.ign", "w1-copy.ign", "w1.ign", "w2.ign"]);
}

#[test]
fn refuses_to_overwrite_unmanaged_file() {
    let site = Site::from_text(LAB_SITE);
    site.write_file("custom/kubeconfig", "user data");
    assert_contains(
        &site.expect_exit_code("build -o custom", 1),
        "custom/kubeconfig was not written by `build`",
    );
    assert_eq!(site.read_file("custom/kubeconfig"), "user data");
    assert_eq!(list_file_names(&site.get_path("custom")), ["kubeconfig"]);
}

#[test]
fn keeps_previous_output_if_build_fails() {
    let site = Site::from_text(LAB_SITE);
    site.expect_success("build");
    let original_configs = read_configs(&site);
    site.edit_site("gateway: 192.0.2.1", "gateway: 192.0.2.2")
        .edit_site("os: fcos", "os: debian")
        .expect_build_failure();
    assert!(read_configs(&site) == original_configs);
}

#[test]
fn sets_mode_0600_on_files_with_keys() {
    let site = Site::from_text(LAB_SITE);
    site.expect_success("build");
    site.expect_success("render w1 -o w1.ign");
    for name in ["secrets.yaml", "out/cp1.ign", "out/kubeconfig", "w1.ign"] {
        assert_eq!(site.read_mode(name), 0o600, "{name}");
    }
    let config = site.render_config("cp1");
    let contains_key = |path: &str| {
        ["PRIVATE KEY", "client-key-data", "secretbox"]
            .iter()
            .any(|marker| read_config_text(&config, path).contains(marker))
    };
    let modes: Vec<_> = config
        .storage
        .files
        .iter()
        .filter(|file| contains_key(&file.path))
        .map(|file| file.mode)
        .collect();
    assert!(
        modes.len() > 10 && modes.iter().all(|mode| *mode == Some(0o600)),
        "{modes:?}"
    );
}

#[test]
fn includes_only_kubelet_key_in_worker_config() {
    let site = Site::from_text(LAB_SITE);
    let config = site.render_config("w2");
    let keys = config
        .storage
        .files
        .iter()
        .filter(|file| read_config_text(&config, &file.path).contains("PRIVATE KEY"));
    assert_eq!(
        keys.map(|file| &file.path).collect::<Vec<_>>(),
        ["/etc/kubernetes/pki/kubelet.key"]
    );
}

#[test]
fn shares_secrets_between_concurrent_first_runs() {
    let site = Site::from_text(LAB_SITE);
    let rendered = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| site.expect_success("render w1")))
            .map(|thread| thread.join().unwrap())
    });
    assert!(
        rendered
            .iter()
            .all(|config| *config == site.expect_success("render w1"))
    );
}

#[test]
fn rejects_missing_or_mismatched_ca() {
    let (site, other_site) = (Site::from_text(LAB_SITE), Site::from_text(LAB_SITE));
    site.expect_success("build");
    other_site.expect_success("build");
    let secrets = site.read_file("secrets.yaml");
    fs::remove_file(site.get_path("secrets.yaml")).unwrap();
    assert_contains(&site.expect_build_failure(), "secrets.yaml is missing");
    site.expect_success("check");

    site.build_command("--secrets - render w1")
        .write_stdin(secrets)
        .assert()
        .success()
        .stdout(site.read_file("out/w1.ign"));
    site.write_file("secrets.yaml", other_site.read_file("secrets.yaml"));
    assert_contains(
        &site.expect_build_failure(),
        "secrets.yaml contains the CA of a different cluster",
    );
}

#[test]
fn keeps_locked_patch_version_until_requirement_changes() {
    let site = Site::from_text(LAB_SITE);
    site.edit_site("1.36", "1.34.3").expect_success("build");
    site.edit_site("1.34.3", "1.34");
    assert_contains(
        &site.render_file("w1", "/etc/firesteel/downloads/kubelet.env"),
        "/v1.34.3/",
    );
    site.edit_site("kubernetes: 1.34", "kubernetes: 1.35");
    assert_contains(
        &site.render_file("w1", "/etc/firesteel/downloads/kubelet.env"),
        "/v1.35.12/",
    );
    assert_not_contains(&site.read_file("firesteel.lock"), "1.34");
}

#[test]
fn selects_download_by_architecture() {
    let environment = Site::create_lab("", "", "arch: arm64").render_file("w1", "/etc/firesteel/downloads/kubelet.env");
    assert_contains(
        &environment,
        "/linux/arm64/kubelet\nSHA256=7e76f517956a93c44ac8f471fe5b12da6129256249628aa95bb43b454d97a7d4",
    );
    let mirror = "downloads: {kubelet: {url: 'https://mirror.example.org/kubelet'}}";
    assert_contains(
        &Site::create_lab(mirror, "", "arch: arm64").expect_build_failure(),
        "both amd64 and arm64 machines",
    );
}

#[test]
fn checks_site_without_writing_and_reports_json() {
    let site = Site::from_text(LAB_SITE);
    site.expect_success("check");
    site.expect_exit_code("check --strict", 1);
    site.edit_site("os: fcos", "os: fcso");
    let report: Value = serde_json::from_str(&site.capture_stdout("check --format json", 1)).unwrap();
    let finding = &report["findings"][0];
    assert_eq!(
        (&finding["file"], &finding["line"], &finding["help"]),
        (&"site.yaml".into(), &25.into(), &"did you mean `fcos`?".into())
    );
    assert_eq!(list_file_names(&site.get_path("")), ["site.yaml"]);
}

#[test]
fn includes_secrets_in_config_and_masks_other_output() {
    let registry_login = "registries: {docker.io: {username: me, password: '{{secrets.registry}}'}}";
    let file = "storage: {files: [{path: /etc/token, contents: {inline: 'is {{secrets.registry}}'}}]}";
    let site = Site::create_lab(registry_login, "", file);
    site.expect_success("check");
    assert_contains(
        &site.expect_build_failure(),
        "undefined reference `{{secrets.registry}}`",
    );

    site.write_file("secrets.yaml", "user:\n  registry: hunter2-x\n");
    let config = site.render_config("w1");
    assert_contains(
        &read_config_text(&config, "/etc/containerd/config.toml"),
        "password = \"hunter2-x\"",
    );
    assert_eq!(config.find_file("/etc/token").unwrap().mode, Some(0o600));
    for command in ["show w1 config.toml", "show w1 /etc/token", "explain w1"] {
        assert_contains(&site.expect_success(command), firesteel::pki::MASK);
        assert_not_contains(&site.expect_success(command), "hunter2");
    }
    let key = read_config_text(&config, "/etc/kubernetes/pki/kubelet.key");
    assert_not_contains(&site.expect_success("show w1 kubelet.key"), key.lines().nth(1).unwrap());
    assert_not_contains(
        &site
            .edit_site("dns: [192.0.2.1]", "dns: ['{{secrets.registry}}']")
            .expect_build_failure(),
        "hunter2",
    );
}

#[test]
fn shows_machine_list_and_decoded_files() {
    let site = Site::from_text(LAB_SITE);
    insta::assert_snapshot!(site.expect_success("show"), @r"
    NAME  ROLES            OS       ARCH   ADDRESS        MAC
    cp1   controller,etcd  flatcar  amd64  192.0.2.11/24  52:54:00:00:00:11
    w1    worker           flatcar  amd64  192.0.2.21/24  52:54:00:00:00:21
    w2    worker           fcos     amd64  192.0.2.22/24  52:54:00:00:00:22
    ");
    assert_contains(&site.expect_success("show w1"), "kubelet.service");
    assert_eq!(site.expect_success("show w1 /etc/hostname"), "w1\n");
    assert_contains(&site.expect_exit_code("show w9", 1), "did you mean `w1`?");
}

#[test]
fn initializes_valid_site_and_refuses_to_overwrite() {
    let site = Site::create_empty();
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA me: #1";
    site.write_file(".ssh/id_ed25519.pub", format!("{key}\n"))
        .write_file("edge/.gitignore", "*.log");
    site.expect_success("init edge");
    // Without the waiver, this test would fail after the end of life of the default version.
    site.write_file(
        "edge/site.yaml",
        site.read_file("edge/site.yaml")
            .replace("defaults:\n", "defaults:\n  waive: [end-of-life]\n"),
    );
    site.expect_success("-s edge check --strict");
    assert_contains(&site.expect_success("render cp1 --site edge/site.yaml"), key);
    assert_contains(&site.read_file("edge/.gitignore"), "*.log\nsecrets.yaml\nout/\n");
    assert_eq!(site.read_file("edge/site.schema.json"), site.expect_success("schema"));

    site.write_file("edge/site.yaml", "user data");
    site.expect_exit_code("init edge", 1);
    assert_eq!(site.read_file("edge/site.yaml"), "user data");
}

#[test]
fn exits_2_on_usage_error_and_0_on_closed_pipe() {
    let site = Site::from_text(LAB_SITE);
    site.expect_exit_code("render", 2);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(env!("CARGO_BIN_EXE_firesteel"));
    let output = command
        .arg("show")
        .current_dir(site.get_path(""))
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}
