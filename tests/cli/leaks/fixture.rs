//! A site with a user secret, and a search for that secret in a config.

use firesteel::ignition::secret::SecretFinder;
use firesteel::ignition::{Config, DEFAULT_FILE_MODE};
use serde_json::json;

use crate::support::Site;

pub const TOKEN: &str = "Xylophone7";

/// Returns the lab site with `w1_keys` added to that machine, and `{{secrets.token}}` defined.
pub fn create_site(w1_keys: &str) -> Site {
    let site = Site::create_lab("", "", w1_keys);
    write_token(&site, TOKEN);
    site
}

pub fn write_token(site: &Site, value: &str) {
    site.write_file("secrets.yaml", format!("user: {}\n", json!({"token": value})));
    site.set_mode("secrets.yaml", 0o600);
}

pub fn generate_key() -> rcgen::KeyPair {
    rcgen::KeyPair::generate().unwrap()
}

/// Returns the files and units of `config` in which every user can read `secret`.
pub fn find_exposures(config: &Config, secret: &str) -> Vec<String> {
    let finder = SecretFinder::from_values([&secret.to_owned()]);
    let contains_secret = |text: &str| !finder.find_secret_lines(text).is_empty();
    let mut exposures = Vec::new();
    for file in &config.storage.files {
        let is_world_readable = file.mode.unwrap_or(DEFAULT_FILE_MODE) & 0o004 != 0;
        let parts = std::iter::once(&file.contents).chain(&file.append);
        let bytes: Vec<_> = parts
            .flat_map(|part| part.decode_contents().unwrap_or_default())
            .collect();
        if is_world_readable && contains_secret(&String::from_utf8_lossy(&bytes)) {
            exposures.push(file.path.clone());
        }
    }
    for unit in &config.systemd.units {
        if contains_secret(&json!(unit).to_string()) {
            exposures.push(unit.name.clone());
        }
    }
    exposures
}
