//! The expected result of each step of a `--help` example.

pub enum Expected {
    /// Exit code 0, with this text on standard output or standard error.
    Output(&'static str),
    /// Exit code 0, and the file at this path in the sandbox contains this text.
    File(&'static str, &'static str),
    /// Exit code 1, with this text on standard error. The command needs an OS image, a running VM or a confirmation.
    Error(&'static str),
    /// The process keeps running, and responds to HTTP requests.
    Server,
}

/// The mirror has no OS images, so the commands that need one stop at the first download.
const IMAGE_NOT_FOUND: Expected = Expected::Error("flatcar-linux.net/");

/// The first row whose text occurs in a step applies to that step.
const EXPECTED_RESULTS: &[(&str, Expected)] = &[
    ("firesteel addons", Expected::Output("name: coredns")),
    ("firesteel audit out", Expected::Output("Audited 3 configs")),
    ("firesteel audit", Expected::Output("Audited 1 config")),
    ("firesteel build", Expected::File("out/cp1.ign", "kube-apiserver")),
    ("firesteel certs", Expected::Output("\"subject\": \"CN=etcd-ca\"")),
    (
        "firesteel check",
        Expected::Output("Checked 3 machines: no errors, 0 warnings"),
    ),
    ("firesteel completions", Expected::Output("-F _firesteel firesteel")),
    ("firesteel diff --against", Expected::Output("outside/main/site.yaml")),
    ("firesteel diff", Expected::Output("same configs as the last build")),
    (
        "firesteel explain cp1",
        Expected::Output("flags.apiserver.etcd-servers = "),
    ),
    ("firesteel explain", Expected::Output("network.dns = [192.0.2.1]")),
    (
        "> /etc/dnsmasq.d",
        Expected::File("outside/etc/dnsmasq.d/lab.conf", "52:54:00:00:00:21"),
    ),
    ("firesteel export dnsmasq", Expected::Output("52:54:00:00:00:21")),
    ("firesteel export matchbox", Expected::Output("Wrote 3 profiles")),
    ("firesteel fetch", IMAGE_NOT_FOUND),
    ("firesteel init lab", Expected::File("lab/site.yaml", "name: lab")),
    ("firesteel init", Expected::File("site.yaml", "name: cp1")),
    ("firesteel install --all", Expected::Output("2 machines")),
    ("firesteel install", Expected::Output("1 machine")),
    ("firesteel kubeconfig", Expected::Output("current-context: \"ann@lab\"")),
    (
        "firesteel man",
        Expected::File(".local/share/man/man1/firesteel-build.1", ".TH"),
    ),
    ("firesteel pin", Expected::File("firesteel.lock", "kubernetes: ")),
    ("firesteel push --all", Expected::Error("Change 3 machines")),
    ("firesteel push", Expected::Error("Change 2 machines")),
    (
        "firesteel render",
        Expected::File("outside/media/usb/w1.ign", "kubelet.service"),
    ),
    ("firesteel schema", Expected::File("site.schema.json", "\"$schema\"")),
    (
        "firesteel secrets import",
        Expected::File("secrets.yaml", "cluster_ca:"),
    ),
    (
        "firesteel secrets rename",
        Expected::File("secrets.yaml", "cluster: \"renamed\""),
    ),
    ("firesteel serve", Expected::Server),
    ("firesteel show cp1 etcd.service", Expected::Output("[Service]")),
    ("firesteel show cp1 /etc", Expected::Output("kind: Pod")),
    ("firesteel show cp1", Expected::Output("DROP-INS")),
    ("firesteel show", Expected::Output("192.0.2.21/24")),
    ("firesteel sources", Expected::Output("https://dl.k8s.io/")),
    ("firesteel vm console", Expected::Output("Ignition finished")),
    ("firesteel vm down", Expected::Output("w1")),
    ("firesteel vm libvirt --network", Expected::Output("<network")),
    ("firesteel vm libvirt", Expected::Output("<domain")),
    (
        "firesteel vm qemu",
        Expected::Output("-drive if=virtio,file=data.qcow2"),
    ),
    ("firesteel vm ssh", Expected::Error("not running")),
    ("firesteel vm status", Expected::Output("stopped")),
    ("firesteel vm up", IMAGE_NOT_FOUND),
    ("cd lab", Expected::Output("")),
    ("git diff", Expected::Output("firesteel.lock")),
    ("ls ", Expected::Output("w1.ign")),
];

pub fn find_expected_result(step: &str) -> Option<&'static Expected> {
    let row = EXPECTED_RESULTS.iter().find(|(text, _)| step.contains(text));
    row.map(|(_, expected)| expected)
}
