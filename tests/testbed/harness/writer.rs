//! A client that writes continuously through the cluster endpoint, to verify that no acknowledged write is lost.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::ensure;

use super::testbed::Testbed;
use super::wait::wait_until;

/// Creates ConfigMaps in a loop, and appends the time and name of each acknowledged one to `writer.acks`.
/// Uses curl, because starting kubectl this often takes too much CPU time.
const WRITER_SCRIPT: &str = r#"
read_kubeconfig() { kubectl config view --raw -o "jsonpath={$1}"; }
server=$(read_kubeconfig '.clusters[0].cluster.server')
read_kubeconfig '.clusters[0].cluster.certificate-authority-data' | base64 -d >writer.ca
read_kubeconfig '.users[0].user.client-certificate-data' | base64 -d >writer.crt
read_kubeconfig '.users[0].user.client-key-data' | base64 -d >writer.key
until [ -e writer.stop ]; do
  name=write-$(date +%s%N)
  curl -sSf -o /dev/null --max-time 5 --cacert writer.ca --cert writer.crt --key writer.key \
    -H 'Content-Type: application/json' -d "{\"metadata\": {\"name\": \"$name\"}}" \
    "$server/api/v1/namespaces/default/configmaps" && echo "$(date +%s%3N) $name" >>writer.acks
  sleep 0.3
done
rm writer.stop
"#;

pub struct Writer<'a> {
    testbed: &'a Testbed,
}

#[derive(Debug)]
pub struct AcknowledgedWrites {
    configmap_names: Vec<String>,
    /// The longest time between two consecutive acknowledgements.
    pub max_interval: Duration,
}

impl<'a> Writer<'a> {
    /// Returns once the first write is acknowledged.
    pub fn start_writes(testbed: &'a Testbed) -> Self {
        testbed.write_file("writer.acks", "");
        testbed.spawn_on_lan("writer", WRITER_SCRIPT);
        let writer = Self { testbed };
        writer.wait_for_next_write();
        writer
    }

    pub fn wait_for_next_write(&self) {
        let count_writes = || self.read_acknowledgements().configmap_names.len();
        let initial_count = count_writes();
        wait_until("a write is acknowledged", || {
            ensure!(
                count_writes() > initial_count,
                "{}",
                self.testbed.run_on_lan("tail -3 writer.log")
            );
            Ok(())
        });
    }

    /// Stops after one more write, and asserts that the cluster has every acknowledged write.
    pub fn stop_and_verify_writes(self) -> AcknowledgedWrites {
        self.wait_for_next_write();
        let stop_file = self.testbed.write_file("writer.stop", "");
        wait_until("the writer has stopped", || {
            ensure!(!stop_file.exists());
            Ok(())
        });
        let writes = self.read_acknowledgements();
        writes.assert_all_stored(self.testbed);
        eprintln!(
            "verified {} writes, at most {:?} apart",
            writes.configmap_names.len(),
            writes.max_interval
        );
        writes
    }

    fn read_acknowledgements(&self) -> AcknowledgedWrites {
        let log = self.testbed.read_file("writer.acks");
        let (timestamps, configmap_names): (Vec<u64>, Vec<String>) = log
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(timestamp, name)| (timestamp.parse::<u64>().unwrap(), name.to_owned()))
            .unzip();
        let max_milliseconds = timestamps
            .array_windows()
            .map(|[earlier, later]| later.saturating_sub(*earlier))
            .max();
        AcknowledgedWrites {
            configmap_names,
            max_interval: Duration::from_millis(max_milliseconds.unwrap_or_default()),
        }
    }
}

impl AcknowledgedWrites {
    #[track_caller]
    pub fn assert_all_stored(&self, testbed: &Testbed) {
        let listing = wait_until("the ConfigMaps can be listed", || {
            testbed.try_run_kubectl("get configmaps -o name")
        });
        let stored_names: HashSet<_> = listing
            .lines()
            .map(|line| line.trim_start_matches("configmap/"))
            .collect();
        let lost_names: Vec<_> = self
            .configmap_names
            .iter()
            .filter(|name| !stored_names.contains(name.as_str()))
            .collect();
        assert!(lost_names.is_empty(), "acknowledged writes were lost: {lost_names:?}");
    }
}
