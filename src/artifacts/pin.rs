//! Selects a site's Kubernetes patch release, and fetches the published digests of its downloads.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use tracing::{debug, info};

use crate::clients::http::{HttpClient, is_not_found};
use crate::compile::deduplicate_diagnostics;
use crate::model::SiteModel;
use crate::site::cluster::Program;
use crate::site::versions::{self, Versions, format_official_url};
use crate::site::{Lock, Sha256, Site, UserSecrets, Version, VersionRequirement};

pub struct PinResult {
    /// The updated lock, which the caller saves.
    pub lock: Lock,
    pub versions: Versions,
    /// The digests that were added to `lock`, by URL.
    pub added_digests: BTreeMap<String, Sha256>,
}

/// Returns a copy of `lock` with the versions of `site` and a digest for every download.
///
/// With `should_update`, locked Kubernetes and CNI versions move to the newest ones; the etcd version never changes.
pub fn pin_downloads(
    site: &Site,
    lock: &Lock,
    user_secrets: &UserSecrets,
    client: &HttpClient,
    should_update: bool,
) -> Result<PinResult> {
    let candidate_lock = select_versions(site, lock, client, should_update)?;
    let model = SiteModel::resolve_site(site, &candidate_lock, user_secrets)
        .map_err(|diagnostics| deduplicate_diagnostics(diagnostics, user_secrets))?;
    let cluster = &model.cluster;

    let mut added_digests = BTreeMap::new();
    for (program, arch) in model.list_downloads() {
        if cluster.sources.get_download(program, arch).is_ok() {
            continue;
        }
        let url = format_official_url(program, cluster.versions.get_program_version(program), arch);
        let digest = fetch_published_digest(client, program, &url)?;
        added_digests.insert(url, digest);
    }
    let mut updated_lock = model.build_lock(lock);
    updated_lock.digests.extend(added_digests.clone());
    Ok(PinResult {
        lock: updated_lock,
        versions: cluster.versions.clone(),
        added_digests,
    })
}

/// Returns a copy of `lock` with the versions against which `site` is resolved.
fn select_versions(site: &Site, lock: &Lock, client: &HttpClient, should_update: bool) -> Result<Lock> {
    let mut candidate_lock = lock.clone();
    let locked = lock.versions.as_ref();
    if let Some(release) = find_release_to_resolve(site, locked, should_update) {
        let newest = fetch_newest_patch(client, release)?;
        // A mirror may be out of date.
        let is_lock_newer =
            locked.is_some_and(|locked| release.accepts_version(locked.kubernetes) && locked.kubernetes > newest);
        if !is_lock_newer {
            candidate_lock.versions = Some(Versions::select_for_kubernetes(newest, locked));
        }
    }
    if should_update && let Some(candidate) = &mut candidate_lock.versions {
        candidate.cni = candidate.cni.max(versions::DEFAULT_CNI);
    }
    Ok(candidate_lock)
}

/// Returns the Kubernetes release of `site`, unless `site` or `locked` already determines its patch version.
fn find_release_to_resolve(site: &Site, locked: Option<&Versions>, should_update: bool) -> Option<VersionRequirement> {
    // An invalid or unsupported value is reported with its source location when the site is resolved.
    let site_requirement: Option<VersionRequirement> = match site.cluster.get_child("kubernetes") {
        Some(node) => node.decode_as().ok()?,
        None => None,
    };
    let locked_version = locked.map(|versions| versions.kubernetes);
    let locked_release = locked_version.map(|version| VersionRequirement {
        release: version.get_release(),
        patch: None,
    });
    let requirement = site_requirement
        .or(locked_release)
        .unwrap_or(versions::DEFAULT_KUBERNETES);

    let is_locked = !should_update && locked_version.is_some_and(|version| requirement.accepts_version(version));
    let is_release = requirement.patch.is_none() && versions::is_supported_release(requirement.release);
    (is_release && !is_locked).then_some(requirement)
}

/// Returns the newest patch of `release`: the published one, or the built-in one if a mirror lacks the version file.
fn fetch_newest_patch(client: &HttpClient, release: VersionRequirement) -> Result<Version> {
    let url = format!("https://dl.k8s.io/release/stable-{release}.txt");
    debug!(%url, "fetching newest patch version");
    let response = client.get_text(&url);
    if let Err(error) = &response
        && is_not_found(error)
        && let Some(known_version) = versions::find_known_version(release)
    {
        info!("{error:#}. Using {known_version}, the newest built-in patch version.");
        return Ok(known_version);
    }
    let version: Option<Version> = response?.trim().parse().ok();
    version
        .filter(|version| release.accepts_version(*version))
        .with_context(|| format!("{url} does not name a patch of Kubernetes {release}"))
}

fn fetch_published_digest(client: &HttpClient, program: Program, url: &str) -> Result<Sha256> {
    let checksums_url = match (program, url.rsplit_once('/')) {
        (Program::Etcd, Some((release_url, _))) => format!("{release_url}/SHA256SUMS"),
        _ => format!("{url}.sha256"),
    };
    debug!(url = %checksums_url, "fetching checksums");
    let checksums = client.get_text(&checksums_url)?;
    find_listed_digest(&checksums, url).with_context(|| format!("{checksums_url} has no SHA-256 of {url}"))
}

/// Returns the first digest for the file at `url` in `checksums`, whose lines are in `sha256sum`'s format or bare hex.
fn find_listed_digest(checksums: &str, url: &str) -> Option<Sha256> {
    checksums.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        let digest = fields.next()?.parse().ok()?;
        let is_match = fields
            .next()
            .is_none_or(|path| get_base_name(path) == get_base_name(url));
        is_match.then_some(digest)
    })
}

/// `sha256sum` writes `*` before the name of a file that it read in binary mode.
fn get_base_name(path: &str) -> &str {
    path.rsplit(['/', '*']).next().unwrap_or(path)
}
