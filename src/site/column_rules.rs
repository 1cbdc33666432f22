//! How the columns of a CSV machine list map to layer keys.

use std::net::IpAddr;

use ipnet::IpNet;

use super::values::Mac;
use crate::tree::csv::ColumnRules;

/// The [`ColumnRules`] for a file with one machine per row.
pub struct MachineColumnRules;

impl ColumnRules for MachineColumnRules {
    fn get_required_heading(&self) -> &str {
        "name"
    }

    fn get_example_header(&self) -> &str {
        "name,roles,mac,address"
    }

    /// Site keys are normalized, so `Install Disk` is `install_disk`. Label, flag and variable names keep their dots.
    fn parse_heading(&self, heading: &str) -> Vec<String> {
        let Some((section, subpath)) = heading.split_once('.') else {
            return vec![normalize_site_key(heading)];
        };
        let (second_key, remainder) = match subpath.split_once('.') {
            Some((second_key, remainder)) => (normalize_site_key(second_key), Some(remainder)),
            None => (normalize_site_key(subpath), None),
        };
        let section_key = normalize_site_key(section);
        let subkeys = subpath.split('.');
        let mut path = vec![section_key.clone()];
        match section_key.trim_start_matches('~') {
            // A capitalized section suggests that a spreadsheet changed the case of the whole heading.
            "labels" if section.contains(char::is_uppercase) => path.push(subpath.to_lowercase()),
            "labels" => path.push(subpath.to_owned()),
            "flags" => {
                path.push(second_key);
                path.extend(remainder.map(str::to_lowercase));
            }
            "env" => {
                path.push(second_key);
                path.extend(remainder.map(str::to_owned));
            }
            "params" => path.extend(subkeys.map(normalize_param_name)),
            "kubelet_config" | "authentication_config" => path.extend(subkeys.map(str::to_owned)),
            // An interface name may contain a hyphen.
            "network" if second_key == "interfaces" => path.extend(subkeys.map(str::to_lowercase)),
            _ => path.extend(subkeys.map(normalize_site_key)),
        }
        path
    }

    fn get_separators(&self, path: &[&str]) -> &'static [char] {
        match path {
            ["roles"] => &['\n', ' ', ',', ';', '|', '+', '/'],
            ["extends" | "address" | "taints" | "ntp" | "waive"]
            | ["network", "dns" | "search" | "gateway"]
            | ["network", "interfaces", _, "address"]
            | ["network", "interfaces", _, "bond", "members"]
            | ["proxy", "no_proxy"] => &['\n', ' ', ',', ';', '|'],
            ["snippets"] | ["mounts", _] => &['\n', ',', ';', '|'],
            ["kernel_arguments", _] => &['\n', ' '],
            ["ssh_keys"] | ["network", "post_up"] => &['\n'],
            _ => &[],
        }
    }

    /// Accepts a MAC address or a host's IP address, but not a subnet such as 192.0.2.0/24.
    fn is_address(&self, word: &str) -> bool {
        if let Ok(network) = word.parse::<IpNet>() {
            let has_host_bits = network != network.trunc();
            // Every address of a /31 or /32 (IPv6: /127 or /128) is a host address.
            return has_host_bits || network.prefix_len() + 1 >= network.max_prefix_len();
        }
        word.parse::<Mac>().is_ok() || word.parse::<IpAddr>().is_ok_and(|ip| !ip.is_unspecified())
    }
}

fn normalize_site_key(key: &str) -> String {
    key.trim().to_lowercase().replace([' ', '-'], "_")
}

/// Converts `name` to lower case, unless it is in camelCase.
fn normalize_param_name(name: &str) -> String {
    let is_camel_case = name.starts_with(char::is_lowercase) && name.contains(char::is_uppercase);
    if is_camel_case {
        name.to_owned()
    } else {
        name.to_lowercase()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::diagnostic::{Diagnostics, Source};
    use crate::tree::{Node, csv};

    fn parse_csv(text: &str) -> Result<Vec<Node>, Diagnostics> {
        csv::parse_records(Source::from_text("test.csv", text), usize::MAX, &MachineColumnRules)
    }

    fn convert_csv_to_json(text: &str) -> Json {
        parse_csv(text).unwrap().iter().map(Node::to_json).collect()
    }

    #[test]
    fn parses_spreadsheet_dialects_identically() {
        let expected = json!([
            {"name": "a", "roles": ["controller", "etcd"], "params": {"rack": "r1"}},
            {"name": "b", "install_disk": "/dev/vda"},
        ]);
        for text in [
            "name,roles,params.rack,install_disk\na,controller etcd,r1,\nb,,,/dev/vda",
            "name,roles,params.rack,install_disk\r\na,\"controller, etcd\",r1\r\n\r\n,,,\r\nb,,,/dev/vda\r\n",
            "sep=;\nName;Roles;Params.Rack;Install Disk\na;controller,etcd;r1;\nb;;;/dev/vda\n",
            "Rack 1, by name\n\nNAME\tROLES\tPARAMS.RACK\tINSTALL_DISK\n a \tcontroller+etcd\t r1\nb\t\t\t/dev/vda\n",
            ",name,roles,params.rack,install_disk,\n,a,\"controller\netcd\",r1,,\n# gone,c\n,b,,,/dev/vda,\n",
        ] {
            assert_eq!(convert_csv_to_json(text), expected, "{text}");
        }
    }

    #[test]
    fn preserves_dots_and_case_in_user_defined_names() {
        let text = "name,labels.example.org/Zone,params.rackId,Env.Kubelet.GOGC,flags.kubelet.v\na,z,7,50,\"1,2\"";
        let expected = json!([{
            "name": "a",
            "labels": {"example.org/Zone": "z"},
            "params": {"rackId": 7},
            "env": {"kubelet": {"GOGC": 50}},
            "flags": {"kubelet": {"v": "1,2"}},
        }]);
        assert_eq!(convert_csv_to_json(text), expected);
    }

    #[test]
    fn assigns_cell_spans_to_values() {
        let records = parse_csv("name,network.~dns\r\n\r\nw1,192.0.2.53\r\n").unwrap();
        let dns = records[0].get_child("network").unwrap().get_entry("dns").unwrap();
        assert!(dns.is_replacement);
        assert_eq!(dns.node.span.get_text(), "192.0.2.53");
        assert_eq!(dns.node.span.compute_line_number(), 3);
        assert_eq!(dns.key_span.compute_line_number(), 1);
        assert_eq!(records[0].span.compute_line_number(), 3);
    }

    #[test]
    fn rejects_ambiguous_input() {
        for (text, expected) in [
            (
                "w1,worker\n",
                "test.csv:1: this file has no header with a `name` column",
            ),
            ("name,mac,MAC\n", "test.csv:1: two columns set `mac`"),
            (
                "name,roles\na,controller,etcd\n",
                "test.csv:2: `etcd` is in a column that has no heading",
            ),
            (
                "name,params.x\na,\"r1\nb,r2\n",
                "test.csv:2: unterminated quote on this row",
            ),
            (
                "name,roles,os\na, \"etcd, worker\"\n",
                "test.csv:2: a quoted cell has a space before its quote",
            ),
        ] {
            let error = parse_csv(text).unwrap_err().0.remove(0);
            assert_eq!(format!("{}: {}", error.labels[0].0, error.message), expected);
        }
    }
}
