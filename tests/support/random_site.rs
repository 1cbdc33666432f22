//! A generator of valid site files.

use fastrand::Rng;
use serde_json::{Value, json};

/// Lines for `defaults`, each of which a site may have or not.
const OPTIONAL_DEFAULTS: [&str; 9] = [
    "proxy: {https: 'http://me:p%40ss@proxy.example.org:3128'}",
    "ntp: time.example.org",
    "auto_reboot: true",
    "labels: {rack: '{{params.rack}}'}",
    "flags: {apiserver: {secure-port: 7443}, scheduler: {secure-port: 11259}, etcd: {data-dir: /var/lib/etcd-2}}",
    "env: {kubelet: {A: 'x $y \"z\"'}, etcd: {GOGC: 50}, apiserver: {B: '$(C)'}}",
    "probes: {apiserver: {period: 20}, etcd: {failures: 4}, kubelet: {period: 20}}",
    "kubelet_config: {maxPods: 60}",
    "kernel_arguments: {should_exist: [quiet]}",
];

const NETWORK_SETTINGS: [&str; 5] = [
    "",
    "mtu: 9000",
    "search: example.org",
    "post_up: ['echo {{machine.ip}}']",
    "interface: lan0",
];

const IPV4: usize = 0;
const IPV6: usize = 1;

/// The subnets of a site's machines.
struct Lan {
    /// `IPV4`, `IPV6` or both, with the primary family first.
    families: &'static [usize],
    subnet_number: u8,
}

impl Lan {
    /// Returns the list of those `values`, one for IPv4 and one for IPv6, whose family the site uses.
    fn select_values(&self, values: [&str; 2]) -> Value {
        self.families.iter().map(|family| json!(values[*family])).collect()
    }

    /// Returns the list of addresses of host `host_number`, each followed by its family's item of `suffixes`.
    fn format_addresses(&self, host_number: u32, suffixes: [&str; 2]) -> Value {
        let subnet_number = self.subnet_number;
        self.select_values([
            &format!("172.20.{subnet_number}.{host_number}{}", suffixes[IPV4]),
            &format!("2001:db8:{subnet_number}::{host_number}{}", suffixes[IPV6]),
        ])
    }
}

pub fn generate_site(seed: u64) -> String {
    let rng = &mut Rng::with_seed(seed);
    let family_choices: [&[usize]; 4] = [&[IPV4], &[IPV6], &[IPV4, IPV6], &[IPV6, IPV4]];
    let lan = Lan {
        families: rng.choice(family_choices).unwrap(),
        subnet_number: rng.u8(1..250),
    };
    let controller_count = rng.choice([1, 1, 2, 3]).unwrap();
    [
        generate_cluster(rng, &lan, controller_count),
        generate_defaults(rng, &lan),
        generate_machines(rng, &lan, controller_count),
    ]
    .concat()
}

fn format_section(key: &str, lines: &[String]) -> String {
    format!("{key}:\n  {}\n", lines.join("\n  "))
}

fn pick_text<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    rng.choice(choices).unwrap()
}

fn generate_cluster(rng: &mut Rng, lan: &Lan, controller_count: usize) -> String {
    let pod_range = format!("10.{}.0.0/16", rng.u8(128..));
    let service_range = format!("10.{}.0.0/{}", rng.u8(..128), rng.u8(16..25));
    let kubernetes_version = pick_text(rng, &["1.34", "1.34.3", "1.35", "v1.36", "1.37"]);
    let mut lines = vec![
        "name: random".to_owned(),
        format!("kubernetes: {kubernetes_version}"),
        format!("cni: {}", pick_text(rng, &["routed", "flannel", "none"])),
        format!("kube_proxy: {}", pick_text(rng, &["nftables", "iptables", "none"])),
        format!("domain: {}", pick_text(rng, &["cluster.local", "corp.internal"])),
        format!("etcd: {{version: {}}}", pick_text(rng, &["3.5.33", "3.6.14"])),
        format!("pod_cidr: {}", lan.select_values([&pod_range, "fd00:10:244::/52"])),
        format!(
            "service_cidr: {}",
            lan.select_values([&service_range, "fd00:10:96::/112"])
        ),
    ];
    // Only a single controller can do without a `vip` or an `endpoint`.
    let choice_count = if controller_count == 1 { 3 } else { 2 };
    match rng.u8(..choice_count) {
        0 => lines.push(format!("vip: {}", lan.format_addresses(9, [""; 2])[0])),
        1 => lines.push("endpoint: api.example.org:443".to_owned()),
        _ => {}
    }
    format_section("cluster", &lines)
}

fn generate_defaults(rng: &mut Rng, lan: &Lan) -> String {
    let gateway = lan.format_addresses(1, [""; 2]);
    let mut lines = vec![
        format!("network: {{gateway: {gateway}, dns: {gateway}}}"),
        format!("params: {{rack: r{}}}", rng.u8(..)),
    ];
    lines.extend(OPTIONAL_DEFAULTS.into_iter().filter(|_| rng.bool()).map(String::from));
    format_section("defaults", &lines)
}

fn generate_machines(rng: &mut Rng, lan: &Lan, controller_count: usize) -> String {
    let mut role_lists = Vec::new();
    let is_etcd_stacked = rng.bool();
    if is_etcd_stacked {
        role_lists.extend(vec!["controller, etcd"; controller_count]);
    } else {
        role_lists.extend(vec!["controller"; controller_count]);
        role_lists.extend(vec![pick_text(rng, &["etcd", "etcd, worker"]); rng.usize(1..4)]);
    }
    role_lists.extend(vec!["worker"; rng.usize(..3)]);

    let mut lines = Vec::new();
    for (host_number, roles) in (11..).zip(role_lists) {
        let fields = [
            format!("name: m{host_number}"),
            format!("roles: [{roles}{}]", pick_text(rng, &["", "", ", worker"])),
            format!("os: {}", pick_text(rng, &["flatcar", "fcos"])),
            format!("arch: {}", pick_text(rng, &["amd64", "arm64"])),
            format!("mac: '52:54:00:00:00:{host_number}'"),
            format!("address: {}", lan.format_addresses(host_number, ["/24", "/64"])),
            format!("network: {{{}}}", pick_text(rng, &NETWORK_SETTINGS)),
        ];
        lines.push(format!("- {{{}}}", fields.join(", ")));
    }
    format_section("machines", &lines)
}
