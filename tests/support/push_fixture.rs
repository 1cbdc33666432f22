//! Simulated machines for the tests of `push`. Each is a directory that `ssh_stub.sh` serves.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use firesteel::ignition::Config;

use super::Site;

/// Three controllers that are etcd members, and a worker.
pub const UPGRADE_SITE: &str = "
cluster:
  name: upgrades
  kubernetes: 1.34.3
  vip: 192.0.2.10
  etcd: {version: 3.5.33}
defaults:
  network: {gateway: 192.0.2.1, dns: [192.0.2.1]}
machines:
  - {name: w1, roles: [worker], address: 192.0.2.21/24}
  - {name: cp1, roles: [controller, etcd], address: 192.0.2.11/24}
  - {name: cp2, roles: [controller, etcd], address: 192.0.2.12/24}
  - {name: cp3, roles: [controller, etcd], address: 192.0.2.13/24}
";

/// Matches the files whose contents `push` reads. Inspecting the other files would take most of the tests' time.
const INSTALLED_FILE_SUFFIXES: [&str; 7] = [
    ".json",
    ".env",
    ".crt",
    ".pub",
    ".conflist",
    "/kube-apiserver.yaml",
    "/encryption.yaml",
];

/// Returns a site whose simulated machines hold the records of its current configs.
pub fn create_running_site(text: &str) -> Site {
    let site = Site::from_text(text);
    install_machines(&site);
    site
}

/// Builds `site`, writes each machine's records to its directory under `hosts`, and installs the stub as `./ssh`.
pub fn install_machines(site: &Site) {
    site.expect_success("build");
    let machines: Vec<serde_json::Value> = serde_json::from_str(&site.expect_success("show --format json")).unwrap();
    for machine in machines {
        let name = machine["name"].as_str().unwrap();
        let (address, _) = machine["addresses"][0].as_str().unwrap().split_once('/').unwrap();
        install_config(site, address, &site.read_file(&format!("out/{name}.ign")));
    }
    site.write_file("ssh", include_str!("ssh_stub.sh"));
    fs::set_permissions(site.get_path("ssh"), PermissionsExt::from_mode(0o755)).unwrap();
}

/// Writes the records in the Ignition config `json` to the simulated machine at `address`.
pub fn install_config(site: &Site, address: &str, json: &str) {
    let config: Config = serde_json::from_str(json).unwrap();
    for file in &config.storage.files {
        if INSTALLED_FILE_SUFFIXES.iter().any(|suffix| file.path.ends_with(suffix)) {
            let contents = file.contents.decode_contents().unwrap();
            site.write_file(&format!("hosts/{address}{}", file.path), contents);
        }
    }
}

/// Pushes with `arguments`, and returns the submitted job scripts in order.
pub fn capture_jobs(site: &Site, arguments: &str) -> Vec<String> {
    let job_directory = site.get_path("jobs");
    fs::create_dir(&job_directory).unwrap();
    site.expect_success(&format!("push --yes --ssh ./ssh {arguments}"));
    let job_count = fs::read_dir(&job_directory).unwrap().count();
    let read_job = |index| site.read_file(&format!("jobs/{index}"));
    let jobs = (0..job_count).map(read_job).collect();
    fs::remove_dir_all(job_directory).unwrap();
    jobs
}

/// Runs `job` with the shell functions in `stubs` replacing its commands, and returns its final state and its log.
///
/// The job's changes and its rollback are stubbed too, so it writes nothing outside the site's directory.
pub fn simulate_job(site: &Site, job: &str, stubs: &str) -> String {
    let definitions = job.strip_suffix("main\n").unwrap();
    let script = format!(
        r#"{definitions}
        work_directory=$(mktemp -d "$PWD/work-XXXX")
        apply_changes() {{ :; }}
        roll_back_changes() {{ echo "rolled back"; }}
        sleep() {{ ((SECONDS += 100)); }}
        sync() {{ :; }}
        journalctl() {{ :; }}
        systemctl() {{ [ "$1" != show ] || echo ActiveState=active; }}
        curl() {{ return 7; }}
        {stubs}
        touch "$work_directory/confirmed"
        (main)
        cat "$work_directory/state" "$work_directory/log""#
    );
    site.write_file("job.sh", script);
    let mut bash = Command::new("bash");
    let output = bash.arg("job.sh").current_dir(site.get_path("")).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}
