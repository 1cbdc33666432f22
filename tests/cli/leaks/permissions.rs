//! In a config, only root and the program that needs a secret can read that secret.

use base64::prelude::{BASE64_STANDARD, Engine};
use firesteel::ignition::{Config, DEFAULT_FILE_MODE, Owner};
use serde_json::json;

use super::fixture::{TOKEN, create_site, find_exposures, generate_key, write_token};
use crate::support::{Site, assert_contains, assert_not_contains, read_config_text};

/// Asserts each file's mode and owners, written as `0640 root:etcd`.
#[track_caller]
fn assert_access(config: &Config, expected: &[(&str, &str)]) {
    let format_owner = |owner: &Owner| match (&owner.name, owner.id) {
        (Some(name), _) => name.clone(),
        (None, Some(id)) => id.to_string(),
        (None, None) => "root".into(),
    };
    for (path, expected_access) in expected {
        let file = config
            .find_file(path)
            .unwrap_or_else(|| panic!("the config has no {path}"));
        let mode = file.mode.unwrap_or(DEFAULT_FILE_MODE);
        let access = format!("{mode:04o} {}:{}", format_owner(&file.user), format_owner(&file.group));
        assert_eq!(access, *expected_access, "{path}");
    }
}

#[test]
fn restricts_mode_of_files_that_reference_secret() {
    let site = create_site(
        r#"params: {header: "Bearer {{secrets.token}}", plain: text}
storage:
  files:
    - {path: /etc/appended, append: [{inline: "a\n"}, {inline: "{{secrets.token}}\n"}]}
    - {path: /etc/from-param, append: [{inline: "{{params.header}}"}]}
    - {path: /etc/from-template, append: [{template: params.hbs}]}
    - {path: /etc/data-url, contents: {source: "data:,{{secrets.token}}"}}
    - {path: /etc/kubelet-key, contents: {inline: "{{pki.kubelet_key}}"}}
    - {path: /etc/ca, contents: {inline: "{{pki.ca_crt}}"}}
    - {path: /etc/plain, contents: {inline: "{{params.plain}}"}}"#,
    );
    site.write_file("params.hbs", "{{#each params}}{{yaml this}}{{/each}}");
    let config = site.render_config("w1");
    let private_paths = [
        "/etc/appended",
        "/etc/from-param",
        "/etc/from-template",
        "/etc/data-url",
        "/etc/kubelet-key",
    ];
    assert_access(&config, &private_paths.map(|path| (path, "0600 root:root")));
    assert_access(
        &config,
        &[("/etc/ca", "0644 root:root"), ("/etc/plain", "0644 root:root")],
    );
    assert_eq!(find_exposures(&config, TOKEN), [""; 0]);
}

#[test]
fn protects_and_masks_every_private_pki_value() {
    let names = ["ca_key", "sa_key", "encryption_key", "admin_conf", "etcd_peer_key"];
    let files = names
        .map(|name| json!({"path": format!("/etc/{name}"), "contents": {"inline": format!("{{{{pki.{name}}}}}")}}));
    let site = Site::create_lab("", "", "");
    site.expect_success("build");
    site.edit_site(
        "  - name: cp1\n",
        &format!("  - name: cp1\n    storage: {}\n", json!({"files": files})),
    );
    let config = site.render_config("cp1");
    let diff = site.expect_success("diff");
    for name in names {
        let path = format!("/etc/{name}");
        assert_access(&config, &[(&path, "0600 root:root")]);
        let text = read_config_text(&config, &path);
        let key_line = text
            .lines()
            .rfind(|line| line.len() > 40 && !line.contains("-----"))
            .unwrap();
        let key_end = &key_line[key_line.len() - 30..];
        assert_not_contains(&site.expect_success(&format!("show cp1 {path}")), key_end);
        assert_not_contains(&diff, key_end);
    }
}

#[test]
fn restricts_mode_of_private_keys_and_keeps_execute_bit() {
    let key = generate_key();
    let pem = key.serialize_pem();
    let site = create_site(&format!(
        "snippets: [key.bu]
storage:
  trees: [{{local: tree, path: /etc/tree}}]
  files:
    - {{path: /etc/local.key, contents: {{local: tree/tls.key}}}}
    - {{path: /etc/inline.key, contents: {{inline: {}}}}}",
        json!(pem)
    ));
    let snippet = json!({"files": [{"path": "/etc/snippet.key", "contents": {"inline": pem}}]});
    site.write_file(
        "key.bu",
        format!("variant: flatcar\nversion: 1.1.0\nstorage: {snippet}\n"),
    );
    site.write_file("tree/tls.key", &pem)
        .write_file("tree/tls.der", key.serialize_der());
    site.write_file("tree/public.pem", key.public_key_pem());
    site.write_file(
        "tree/kubeconfig",
        format!(
            "users: [{{user: {{client-key-data: {}}}}}]",
            BASE64_STANDARD.encode(&pem)
        ),
    );
    site.write_file("tree/secret.yaml", "kind: Secret\nstringData: {password: text}\n");
    site.write_file("tree/with-key.sh", format!("#!/bin/sh\ncat <<EOF\n{pem}EOF\n"));
    site.write_file(
        "tree/plain.sh",
        "#!/bin/sh\ngrep -- '-----BEGIN PRIVATE KEY-----' \"$1\"\n",
    );
    for script in ["tree/with-key.sh", "tree/plain.sh"] {
        site.set_mode(script, 0o755);
    }
    assert_access(
        &site.render_config("w1"),
        &[
            ("/etc/local.key", "0600 root:root"),
            ("/etc/inline.key", "0600 root:root"),
            ("/etc/snippet.key", "0600 root:root"),
            ("/etc/tree/tls.key", "0600 root:root"),
            ("/etc/tree/tls.der", "0600 root:root"),
            ("/etc/tree/kubeconfig", "0600 root:root"),
            ("/etc/tree/secret.yaml", "0600 root:root"),
            ("/etc/tree/with-key.sh", "0700 root:root"),
            ("/etc/tree/public.pem", "0644 root:root"),
            ("/etc/tree/plain.sh", "0755 root:root"),
        ],
    );
    assert_eq!(site.expect_success("show w1 tls.der"), "<masked>\n");
}

#[test]
fn grants_access_to_program_that_reads_secret() {
    let site = create_site(
        r#"passwd: {users: [{name: agent}]}
systemd:
  units:
    - {name: agent.service, contents: "[Service]\nUser=agent\nEnvironmentFile=/etc/agent.env\nExecStart=/bin/agent -c /etc/agent.conf"}
    - {name: numeric.service, contents: "[Service]\nUser=4242\nExecStart=/bin/agent --directory=/etc/numeric --path=/opt/bin"}
storage:
  files:
    - {path: /etc/agent.conf, contents: {inline: "token_file: /etc/agent.token"}}
    - {path: /etc/agent.token, contents: &token {inline: "{{secrets.token}}"}}
    - {path: /etc/agent.env, contents: *token}
    - {path: /etc/numeric/token, contents: *token}
    - {path: /opt/bin/other, contents: *token}
    - {path: /etc/owned, user: {name: core}, contents: *token}
    - {path: /etc/grouped, group: {name: core}, contents: *token}
    - {path: /home/core/.netrc, contents: *token}
    - {path: /etc/chrony.keys, contents: *token}
    - {path: /etc/wireguard.key, contents: *token}
    - {path: /etc/systemd/resolved.conf.d/site.conf, contents: *token}
    - path: /etc/systemd/network/wg0.netdev
      contents: {inline: "[WireGuard]\nPrivateKey={{secrets.token}}\n[WireGuardPeer]\nPresharedKeyFile=/etc/wireguard.key"}"#,
    );
    assert_access(
        &site.render_config("w1"),
        &[
            ("/etc/systemd/network/wg0.netdev", "0640 root:systemd-network"),
            ("/etc/wireguard.key", "0640 root:systemd-network"),
            ("/etc/systemd/resolved.conf.d/site.conf", "0640 root:systemd-resolve"),
            ("/etc/agent.token", "0640 root:agent"),
            ("/etc/agent.env", "0600 root:root"),
            ("/etc/numeric/token", "0600 4242:root"),
            ("/opt/bin/other", "0600 root:root"),
            ("/etc/owned", "0600 core:root"),
            ("/etc/grouped", "0640 root:core"),
            ("/home/core/.netrc", "0640 root:core"),
            // Flatcar has no such group.
            ("/etc/chrony.keys", "0600 root:root"),
        ],
    );
    site.edit_site("  - name: w1\n", "  - name: w1\n    os: fcos\n");
    assert_access(&site.render_config("w1"), &[("/etc/chrony.keys", "0640 root:chrony")]);

    site.edit_site("User=agent", "DynamicUser=yes");
    assert_contains(
        &site.expect_exit_code("render w1", 1),
        "agent.service reads it as a user that is not in `passwd.users`",
    );
}

#[test]
fn keeps_explicit_mode_and_reports_exposure() {
    let site =
        create_site("storage: {files: [{path: /etc/open, mode: 0644, contents: {inline: '{{secrets.token}}'}}]}");
    assert_access(&site.render_config("w1"), &[("/etc/open", "0644 root:root")]);
    assert_contains(
        &site.expect_exit_code("check --strict", 1),
        "its mode 0644 lets every user read it",
    );
}

#[test]
fn ignores_literal_text_equal_to_secret() {
    let site = create_site(
        r#"proxy: {https: "http://{{secrets.token}}@192.0.2.1:3128"}
systemd: {units: [{name: a.service, contents: "[Service]\nExecStart=/bin/echo admin {{machine.name}}"}]}
storage: {files: [{path: /etc/motd, contents: {inline: "Ask the admin of {{machine.name}}"}}]}"#,
    );
    write_token(&site, "admin");
    assert_access(&site.render_config("w1"), &[("/etc/motd", "0644 root:root")]);
}

#[test]
fn moves_secret_variables_of_units_to_private_files() {
    let site = create_site(
        r#"systemd:
  units:
    - name: agent.service
      contents: |
        [Service]
        Environment=LEVEL=debug
        Environment="TOKEN={{secrets.token}} 100%%" \
          MODE=a
        ExecStart=/bin/agent
    - name: kubelet.service
      dropins: [{name: 60-site.conf, template: dropin.hbs}]"#,
    );
    site.write_file("dropin.hbs", "[Service]\nEnvironment=TOKEN={{unit secrets.token}}\n");
    let config = site.render_config("w1");
    assert_eq!(find_exposures(&config, TOKEN), [""; 0]);
    let path = "/etc/firesteel/environment/agent.service.env";
    assert_eq!(
        read_config_text(&config, "agent.service"),
        format!("[Service]\nEnvironment=LEVEL=debug\nEnvironmentFile={path}\nExecStart=/bin/agent\n")
    );
    assert_eq!(
        read_config_text(&config, path),
        format!("TOKEN=\"{TOKEN} 100%\"\nMODE=a\n")
    );
    assert_eq!(
        read_config_text(&config, "/etc/firesteel/environment/kubelet.service.d/60-site.conf.env"),
        format!("TOKEN={TOKEN}\n")
    );
}

#[test]
fn grants_etcd_access_to_secrets_in_etcd_flags() {
    let keys = r#"flags: {etcd: {auth-token: "jwt,priv-key=/etc/jwt.key,sign-method=ES256"}}
storage: {files: [{path: /etc/jwt.key, contents: {local: jwt.key}}, {path: /etc/other.key, contents: {local: jwt.key}}]}"#;
    let site = Site::create_lab("", keys, "").with_file("jwt.key", generate_key().serialize_pem());
    assert_access(
        &site.render_config("cp1"),
        &[("/etc/jwt.key", "0640 root:etcd"), ("/etc/other.key", "0600 root:root")],
    );
}

#[test]
fn rejects_immovable_secrets_in_units_with_line_number() {
    for settings in [
        "ExecStart=/bin/agent --token {{secrets.token}}",
        "ExecStart=/bin/echo {{pki.kubelet_key}}",
        "Environment=TOKEN={{secrets.token}}\n        ExecStart=/bin/agent ${TOKEN}",
        "Environment=TOKEN={{secrets.token}}\n        Environment=TOKEN=other",
        "Environment=TOKEN={{secrets.token}} HOST=%H",
    ] {
        let site = create_site(&format!(
            "systemd:\n  units:\n    - name: a.service\n      contents: |\n        [Service]\n        {settings}"
        ));
        let stderr = site.expect_build_failure();
        assert_contains(&stderr, "of a.service holds a secret");
        assert_contains(&stderr, "`EnvironmentFile=` or `LoadCredential=`");
        assert_not_contains(&stderr, TOKEN);
        if let Some(line_index) = site
            .read_file("site.yaml")
            .lines()
            .position(|line| line.contains("{{secrets.token}}"))
        {
            assert_contains(&stderr, &format!("site.yaml:{}:", line_index + 1));
        }
    }
    let site = create_site(
        r#"storage: {files: [{path: /etc/systemd/system/a.service, contents: {inline: "[Unit]\nDescription={{secrets.token}}"}}]}"#,
    );
    assert_contains(&site.expect_build_failure(), "systemd shows its settings to every user");
    site.edit_site("  - name: w1\n", "  - name: w1\n    waive: [secret-exposed]\n")
        .expect_success("build");
}

#[test]
fn moves_secret_flags_to_private_files_or_rejects_site() {
    let flags = r#"flags:
  etcd: {auth-token: "jwt,key={{secrets.token}}"}
  kubelet: {provider-id: "{{secrets.token}}", manifest-url-header: "Authorization: Bearer {{secrets.token}}"}"#;
    let site = Site::create_lab("", flags, "");
    write_token(&site, TOKEN);
    let config = site.render_config("cp1");
    assert_eq!(find_exposures(&config, TOKEN), [""; 0]);
    assert_contains(
        &read_config_text(&config, "/etc/firesteel/etcd.env"),
        &format!("ETCD_AUTH_TOKEN=jwt,key={TOKEN}\n"),
    );
    let kubelet_config = site.render_file("cp1", "/var/lib/kubelet/config.yaml").replace('"', "");
    assert_contains(&kubelet_config, &format!("providerID: {TOKEN}\n"));
    assert_contains(&kubelet_config, &format!("- Bearer {TOKEN}\n"));

    site.edit_site("provider-id", "cgroup-root");
    assert_contains(
        &site.expect_exit_code("build", 1),
        "`flags.kubelet.cgroup-root` holds a secret",
    );
    site.edit_site("etcd: {auth-token", "apiserver: {oidc-client-id");
    assert_contains(
        &site.expect_exit_code("build", 1),
        "`flags.apiserver.oidc-client-id` holds a secret",
    );
}
