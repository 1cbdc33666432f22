//! Lists the URLs and container images that a site's machines download.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::images::ImageSelection;
use super::release::Release;
use crate::compile::{CompiledMachine, Compiler};
use crate::diagnostic::{Diagnostics, Source};
use crate::ignition::File;
use crate::model::Cluster;
use crate::model::sources::AddonContents;
use crate::platform::paths::{ADDON_DIRECTORY, MANIFEST_DIRECTORY};
use crate::site::cluster::Image;
use crate::site::{Lock, Sha256};
use crate::tree::{Node, Value, yaml};

#[derive(Default)]
pub struct RequiredArtifacts {
    /// The digest of each URL, if known.
    pub urls: BTreeMap<String, Option<Sha256>>,
    /// Container image references.
    pub images: BTreeSet<String>,
}

/// Compiles every machine, and returns the artifacts that the configs and the OS releases in `lock` require.
pub fn collect_site_artifacts(compiler: &Compiler, lock: &Lock) -> Result<RequiredArtifacts, Diagnostics> {
    let compiled = compiler.compile_all_machines(|compiled| {
        let artifacts = collect_machine_artifacts(&compiler.model.cluster, &compiled);
        (artifacts, compiled.machine.os, compiled.machine.arch)
    })?;
    let mut site_artifacts = RequiredArtifacts::default();
    for (machine_artifacts, os, arch) in compiled.output {
        site_artifacts.urls.extend(machine_artifacts.urls);
        site_artifacts.images.extend(machine_artifacts.images);
        if let Ok(release) = Release::from_lock(lock, os, arch) {
            site_artifacts.add_release_urls(&release, lock);
        }
    }
    Ok(site_artifacts)
}

/// Reads the compiled config, so that the result includes the site's own files, pods and add-ons.
fn collect_machine_artifacts(cluster: &Cluster, compiled: &CompiledMachine) -> RequiredArtifacts {
    let CompiledMachine { machine, config } = compiled;
    let sources = &cluster.sources;
    let mut artifacts = RequiredArtifacts::default();
    for program in machine.list_programs() {
        if let Ok(download) = sources.get_download(program, machine.arch) {
            artifacts.urls.insert(download.url.clone(), Some(download.sha256));
        }
    }
    for addon in &sources.addons {
        if let AddonContents::Remote { url, sha256 } = &addon.contents {
            artifacts.urls.insert(url.to_string(), Some(*sha256));
        }
    }
    artifacts.add_resource_urls(&serde_json::json!(config));

    if machine.is_node() {
        artifacts.images.insert(sources.images[&Image::Pause].clone());
    }
    for file in &config.storage.files {
        if file.path.starts_with(MANIFEST_DIRECTORY) || file.path.starts_with(ADDON_DIRECTORY) {
            artifacts.add_manifest_images(file);
        }
    }
    artifacts
}

impl RequiredArtifacts {
    fn add_release_urls(&mut self, release: &Release, lock: &Lock) {
        for part in ImageSelection::ALL.list_parts(release.os) {
            for url in [release.get_url(part), release.get_signature_url(part)] {
                let digest = lock.digests.get(&url).copied();
                self.urls.insert(url, digest);
            }
        }
        self.urls.insert(release.get_publisher_key().url.into(), None);
    }

    /// Adds the remote resources at any depth of `json`. Every Ignition resource has its URL under the key `source`.
    fn add_resource_urls(&mut self, json: &Json) {
        if let Some(url) = json["source"].as_str()
            && !url.starts_with("data:")
        {
            self.urls.entry(url.into()).or_insert(parse_resource_digest(json));
        }
        match json {
            Json::Object(fields) => fields.values().for_each(|field| self.add_resource_urls(field)),
            Json::Array(items) => items.iter().for_each(|item| self.add_resource_urls(item)),
            _ => {}
        }
    }

    fn add_manifest_images(&mut self, file: &File) {
        let text = String::from_utf8_lossy_owned(file.contents.decode_contents().unwrap_or_default());
        let documents = yaml::parse_documents(Source::from_text(&file.path, text));
        for document in &documents.unwrap_or_default() {
            self.add_container_images(document);
        }
    }

    /// Adds the images of the containers at any depth of `node`.
    fn add_container_images(&mut self, node: &Node) {
        for key in ["containers", "initContainers"] {
            for container in node.get_child_items(key) {
                let image = container.get_child("image").and_then(Node::as_str);
                self.images.extend(image.map(String::from));
            }
        }
        if let Value::List(items) = &node.value {
            items.iter().for_each(|item| self.add_container_images(item));
        }
        for entry in node.get_entries() {
            self.add_container_images(&entry.node);
        }
    }
}

/// Returns the SHA-256 of the bytes at the URL of `resource`, if the resource states it.
fn parse_resource_digest(resource: &Json) -> Option<Sha256> {
    // The hash of a compressed resource covers its decompressed contents.
    if resource["compression"] == "gzip" {
        return None;
    }
    let hash = resource["verification"]["hash"].as_str()?;
    hash.strip_prefix("sha256-")?.parse().ok()
}
