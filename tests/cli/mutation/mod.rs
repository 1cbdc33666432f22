//! Mutation tests of the verifier: it must detect each single error in a valid cluster, and must never panic.

mod certificates;
mod corruption;
mod fixture;
mod settings;

use std::collections::BTreeMap;

use firesteel::verify::{self, Scope, Severity, input};
use time::OffsetDateTime;

use crate::support::list_examples;
use certificates::{CertificateMutator, generate_certificate_mutants};
use corruption::corrupt_config;
use fixture::{ClusterFixture, MutationKind};
use settings::generate_setting_mutants;

const MIN_MUTANT_COUNT: usize = 200;
const DEFAULT_CORRUPTION_ROUNDS: u64 = 400;

fn assert_detects_every_mutant(example: &str, machine_names: &[&str]) {
    let mut cluster = ClusterFixture::build_example(example);
    let mutator = CertificateMutator::from_secrets(&cluster.secrets_text);
    let mut counts_by_kind = BTreeMap::<_, usize>::new();
    let mut misclassified = Vec::new();
    for machine_name in machine_names {
        let config = cluster.copy_config(machine_name);
        let mut mutants = generate_setting_mutants(&config);
        mutants.extend(generate_certificate_mutants(&config, &mutator));
        for mutant in mutants {
            *counts_by_kind.entry(mutant.kind).or_default() += 1;
            let expects_error = mutant.kind != MutationKind::Control;
            if cluster.detects_error(machine_name, &mutant.config) != expects_error {
                misclassified.push(format!("{machine_name}, {:?}, {}", mutant.kind, mutant.description));
            }
        }
    }
    eprintln!("{example}: {counts_by_kind:?}");
    assert!(
        misclassified.is_empty(),
        "misclassified mutants:\n{}",
        misclassified.join("\n")
    );
    counts_by_kind.remove(&MutationKind::Control);
    assert_eq!(counts_by_kind.len(), 5);
    assert!(counts_by_kind.values().sum::<usize>() >= MIN_MUTANT_COUNT);
}

#[test]
fn detects_every_mutant_of_highly_available_cluster() {
    assert_detects_every_mutant("ha", &["cp2", "e1", "w2"]);
}

#[test]
fn detects_every_mutant_of_single_controller_cluster() {
    assert_detects_every_mutant("lab", &["cp1", "w2"]);
}

#[test]
fn accepts_every_example_as_cluster_and_per_machine() {
    for example in list_examples() {
        let ClusterFixture { facts, .. } = ClusterFixture::build_example(&example);
        for machines in facts.chunks(1).chain([&facts[..]]) {
            let mut findings = verify::check_fleet(machines, OffsetDateTime::now_utc(), Scope::Partial);
            findings.retain(|finding| finding.severity != Severity::Unchecked);
            assert_eq!(findings, [], "in {example}");
        }
    }
}

#[test]
fn does_not_panic_on_corrupt_config() {
    let round_count = match std::env::var("FIRESTEEL_CORRUPTION_ROUNDS") {
        Ok(value) => value.parse().unwrap(),
        Err(_) => DEFAULT_CORRUPTION_ROUNDS,
    };
    let mut cluster = ClusterFixture::build_example("lab");
    let mut rejected_count = 0;
    for seed in 0..round_count {
        // The test harness prints this line after a panic.
        eprintln!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let machine_name = rng.choice(["cp1", "w1", "w2"]).unwrap();
        let json = corrupt_config(cluster.copy_config(machine_name), &mut rng);
        let is_rejected = match input::parse_config(json.as_bytes()) {
            Ok(config) => cluster.detects_error(machine_name, &config),
            Err(_) => true,
        };
        rejected_count += u64::from(is_rejected);
    }
    assert!(
        rejected_count > round_count / 2,
        "only {rejected_count} of {round_count} corrupt configs were rejected, expected more than half"
    );
}
