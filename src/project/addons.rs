//! `addons`: collects the manifests that controllers apply when the cluster is bootstrapped.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use super::open::Project;
use super::secrets::use_or_generate_keys;
use crate::clients::http::{HttpClient, is_not_found, verify_digest};
use crate::compile::deduplicate_diagnostics;
use crate::diagnostic::Diagnostic;
use crate::model::sources::AddonContents;
use crate::platform::paths::ADDON_DIRECTORY;
use crate::site::Sha256;

/// The extensions of the files that `kubectl apply` reads from a directory.
const MANIFEST_EXTENSIONS: [&str; 3] = [".yaml", ".yml", ".json"];

impl Project {
    /// Returns the manifests by file name, which is the order in which a controller applies them.
    ///
    /// Remote add-ons are downloaded with `mirror_client`, if given, and otherwise from their origin.
    pub fn collect_addon_manifests(&self, mirror_client: Option<&HttpClient>) -> Result<BTreeMap<String, Vec<u8>>> {
        let secrets = use_or_generate_keys(self.load_verified_secrets()?);
        let compiler = self.create_compiler(&secrets, &secrets.user)?;
        let cluster = &compiler.model.cluster;
        let Some(controller) = cluster.controllers.first() else {
            bail!("the site has no controller, so it has no manifests");
        };
        let config = compiler.compile_machine(&controller.name)?.output.config;

        let mut manifests = BTreeMap::new();
        for file in &config.storage.files {
            let Some(name) = file
                .path
                .strip_prefix(ADDON_DIRECTORY)
                .filter(|name| is_manifest_name(name))
            else {
                continue;
            };
            let Ok(manifest) = file.contents.decode_contents() else {
                let error = Diagnostic::create_error(format!("{} is fetched at boot", file.path));
                bail!(error.with_help("list the manifest in `cluster.addons` instead"));
            };
            manifests.insert(name.to_owned(), manifest);
        }
        for addon in &cluster.sources.addons {
            let AddonContents::Remote { url, sha256 } = &addon.contents else {
                continue;
            };
            let manifest = download_manifest(mirror_client, &url.to_string(), *sha256).map_err(|error| {
                let diagnostic = Diagnostic::create_error(format!("{error:#}")).with_label(&addon.span, "");
                // The URL may contain a user secret, which this function masks.
                deduplicate_diagnostics(diagnostic.into(), &secrets.user)
            })?;
            manifests.insert(format!("{}.yaml", addon.name), manifest);
        }
        Ok(manifests)
    }
}

/// Falls back to the origin if the mirror does not have `url`: a site's own server is rarely mirrored.
fn download_manifest(mirror_client: Option<&HttpClient>, url: &str, expected_digest: Sha256) -> Result<Vec<u8>> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("manifest");
    let download = |client: &HttpClient| client.download_file(url, &path, |file| verify_digest(file, expected_digest));
    let download_from_origin = || download(&HttpClient::from_mirror(None));
    match mirror_client.map(download) {
        None => download_from_origin()?,
        Some(Err(mirror_error)) if is_not_found(&mirror_error) => {
            download_from_origin().with_context(|| format!("{mirror_error:#}"))?;
        }
        Some(result) => result?,
    }
    Ok(std::fs::read(path)?)
}

/// `name` is relative to the add-on directory. `kubectl apply` does not read subdirectories.
fn is_manifest_name(name: &str) -> bool {
    !name.contains('/') && MANIFEST_EXTENSIONS.iter().any(|extension| name.ends_with(extension))
}
