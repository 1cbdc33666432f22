//! No site key causes a secret to be printed or to be written to a world-readable file.

use rayon::prelude::*;
use serde_json::{Value as Json, json};

use super::fixture::{TOKEN, find_exposures, write_token};
use crate::support::Site;

/// Returns, for each key under `schema` that takes a scalar, a value with a reference to the secret at that key.
fn generate_references(schema: &Json, root: &Json) -> Vec<Json> {
    if let Some(pointer) = schema["$ref"].as_str() {
        return generate_references(root.pointer(&pointer[1..]).unwrap(), root);
    }
    let mut values = Vec::new();
    for key in ["anyOf", "oneOf", "allOf"] {
        for alternative in schema[key].as_array().into_iter().flatten() {
            values.extend(generate_references(alternative, root));
        }
    }
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        for value in generate_references(property, root) {
            values.push(json!({key: value}));
        }
    }
    if let Some(property) = schema.get("additionalProperties")
        && *property != false
    {
        for value in generate_references(property, root) {
            values.push(json!({"key": value}));
        }
    }
    if let Some(items) = schema.get("items") {
        values.extend(generate_references(items, root));
    }
    if values.is_empty() {
        values.push(json!("{{secrets.token}}"));
    }
    values.dedup();
    values
}

/// Returns a site for each key of `cluster` and of a layer, with a reference to the secret at that key.
fn generate_sites() -> Vec<Json> {
    let schema: Json = serde_json::from_str(&Site::create_empty().expect_success("schema")).unwrap();
    let base = json!({
        "cluster": {"name": "lab"},
        "machines": [{"name": "cp1", "roles": ["controller", "etcd"], "address": "192.0.2.11/24"}],
    });
    let mut sites = Vec::new();
    for (section, pointer) in [("cluster", "/cluster"), ("defaults", "/machines/0")] {
        for keys in generate_references(&schema["properties"][section], &schema) {
            let mut site = base.clone();
            let map = site.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
            map.extend(keys.as_object().cloned().unwrap_or_default());
            sites.push(site);
        }
    }
    let reference = "{{secrets.token}}";
    for keys in [
        json!({"flags": {"kubelet": {"node-labels": reference, "node-ip": reference, "feature-gates": reference}}}),
        json!({"flags": {"apiserver": {"etcd-servers": reference, "authorization-mode": reference}}}),
        json!({"flags": {"etcd": {"listen-client-urls": reference, "cert-file": reference}}}),
        json!({"env": {"etcd": {"ETCD_SNAPSHOT_COUNT": reference, "ETCD_LOG_LEVEL": reference}}}),
        json!({"kubelet_config": {"clusterDNS": [reference], "tlsCertFile": reference, "clusterDomain": reference}}),
        json!({"storage": {"files": [{"path": "/etc/kubernetes/manifests/a.yaml", "contents": {"inline": reference}}]}}),
        json!({"storage": {"files": [{"path": "/etc/systemd/network/a.network", "contents": {"inline": "[Network]\nDNS={{secrets.token}}"}}]}}),
        json!({"proxy": {"https": "http://me:{{secrets.token}}@192.0.2.1:3128"}}),
    ] {
        let mut site = base.clone();
        site["defaults"] = keys;
        sites.push(site);
    }
    assert!(
        sites.len() > 150,
        "expected more than 150 site keys, found {}",
        sites.len()
    );
    sites
}

#[test]
fn does_not_quote_or_expose_secret_for_any_site_key() {
    let values = [
        "Xylophone7",
        "Xylophone7:Quagmire/Jacaranda=Zucchini,Marzipan ${Kumquat\nVelodrome",
    ];
    let fragments = [
        "xylopho",
        "quagmire",
        "jacaranda",
        "zucchini",
        "marzipan",
        "kumquat",
        "velodrome",
    ];
    let find_leak = |(site_json, value): (&Json, &str)| {
        let site = Site::from_text(&site_json.to_string());
        write_token(&site, value);
        let output = site.build_command("build --verbose").output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        if fragments
            .iter()
            .any(|fragment| stderr.to_lowercase().contains(fragment))
        {
            return Some(stderr);
        }
        if !output.status.success() {
            return None;
        }
        let machine_name = site_json["machines"][0]["name"]
            .as_str()
            .unwrap()
            .replace("{{secrets.token}}", value);
        let config =
            serde_json::from_str(&site.read_file(&format!("out/{}.ign", machine_name.to_lowercase()))).unwrap();
        let exposures = find_exposures(&config, TOKEN);
        (!exposures.is_empty()).then(|| format!("{site_json}: {exposures:?}"))
    };
    let sites = generate_sites();
    let cases: Vec<_> = sites
        .iter()
        .flat_map(|site| values.map(|value| (site, value)))
        .collect();
    let leaks: Vec<_> = cases.into_par_iter().filter_map(find_leak).collect();
    assert!(leaks.is_empty(), "{} leaks:\n{}", leaks.len(), leaks.join("\n"));
}
