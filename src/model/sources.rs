//! The sources of the programs, images and add-ons that machines download.

use std::collections::BTreeMap;

use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::ignition::Resource;
use crate::site::cluster::{self as settings, Image, Program, RegistryName, RemoteAddon};
use crate::site::versions::{self, Versions};
use crate::site::{Arch, Lock, Sha256, Site, Url, Version, VersionRequirement};
use crate::tree::{Spanned, TextOr};

pub struct Sources {
    /// A missing digest is stored as an error, and reported only if a machine needs that download.
    downloads: BTreeMap<(Program, Arch), Result<Download, Diagnostic>>,
    pub images: BTreeMap<Image, String>,
    pub registries: Vec<Registry>,
    pub addons: Vec<Addon>,
}

#[derive(Clone)]
pub struct Download {
    pub url: String,
    pub sha256: Sha256,
    pub version: Version,
    /// Whether `sha256` is the digest of the official build. False if the site sets it.
    pub is_official: bool,
    /// The span of the site's setting, if that has a single URL or digest for all architectures.
    pub shared_arch_span: Option<Span>,
}

pub struct Registry {
    pub name: RegistryName,
    pub mirror: Option<Url>,
    pub ca: Option<String>,
    pub login: Option<Login>,
}

#[derive(PartialEq, serde::Serialize)]
pub struct Login {
    username: String,
    password: String,
}

impl Registry {
    /// Returns the URL from which containerd first tries to pull. `ca` and `login` apply to that URL.
    pub fn get_pull_url(&self) -> String {
        if let Some(mirror) = &self.mirror {
            return mirror.to_string();
        }
        match self.name.to_string().as_str() {
            "docker.io" => "https://registry-1.docker.io".into(),
            host => format!("https://{host}"),
        }
    }

    fn get_pull_host(&self) -> String {
        self.get_pull_url().split('/').nth(2).unwrap_or_default().into()
    }
}

pub struct Addon {
    /// The stem of the manifest's file name. It sorts after the built-in manifests, in the order of `cluster.addons`.
    pub name: String,
    pub span: Span,
    pub contents: AddonContents,
}

pub enum AddonContents {
    Local(Resource),
    Remote { url: Url, sha256: Sha256 },
}

impl Sources {
    pub(super) fn resolve_sources(
        site: &Site,
        settings: &settings::Cluster,
        versions: &Versions,
        lock: &Lock,
    ) -> Result<Self, Diagnostics> {
        let mut downloads = BTreeMap::new();
        for (program, arch) in Program::list_builds() {
            let download = resolve_download(program, arch, site, settings, versions, lock);
            downloads.insert((program, arch), download);
        }
        let mut images = BTreeMap::new();
        for &image in Image::ALL {
            let reference = match settings.images.get(&image) {
                Some(reference) => reference.0.clone(),
                None => versions.format_image_reference(image),
            };
            images.insert(image, reference);
        }

        let mut diagnostics = Diagnostics::default();
        let mut registries = Vec::new();
        for (name, registry) in &settings.registries {
            registries.extend(diagnostics.collect_errors(resolve_registry(site, name, registry)));
        }
        let mut addons = Vec::new();
        for (index, addon) in settings.addons.iter().enumerate() {
            addons.extend(diagnostics.collect_errors(resolve_addon(site, index, addon)));
        }
        let sources = Self {
            downloads,
            images,
            registries,
            addons,
        };
        diagnostics.extend(sources.check_conflicting_logins(settings));
        diagnostics.convert_to_result(sources)
    }

    /// Returns the logins by the host that images are pulled from. Several registries may share a host.
    pub fn collect_logins(&self) -> BTreeMap<String, &Login> {
        self.registries
            .iter()
            .filter_map(|registry| Some((registry.get_pull_host(), registry.login.as_ref()?)))
            .collect()
    }

    /// Fails if no digest is known for `program` on `arch`.
    pub fn get_download(&self, program: Program, arch: Arch) -> Result<&Download, Diagnostic> {
        self.downloads[&(program, arch)].as_ref().map_err(Diagnostic::clone)
    }

    fn check_conflicting_logins(&self, settings: &settings::Cluster) -> Vec<Diagnostic> {
        let logins = self.collect_logins();
        let mut errors = Vec::new();
        for registry in &self.registries {
            let host = registry.get_pull_host();
            if let Some(login) = &registry.login
                && logins[&host] != login
            {
                let error = Diagnostic::create_error(format!("there are two different logins for {host}"))
                    .with_label(&settings.registries[&registry.name].span, "")
                    .with_help("containerd stores one login per host: use the same for both registries");
                errors.push(error);
            }
        }
        errors
    }
}

/// Returns the versions in `lock` if `settings` accepts them, so that upgrading firesteel does not change them.
pub(super) fn choose_versions(settings: &settings::Cluster, lock: &Lock) -> Result<Versions, Diagnostic> {
    let locked = lock.versions.as_ref();
    let kubernetes = match (&settings.kubernetes, locked) {
        (Some(requirement), Some(locked)) if requirement.accepts_version(locked.kubernetes) => locked.kubernetes,
        (Some(requirement), _) => resolve_kubernetes_version(requirement)?,
        (None, Some(locked)) => locked.kubernetes,
        (None, None) => {
            versions::find_known_version(versions::DEFAULT_KUBERNETES).expect("the default release is in the table")
        }
    };
    let mut selected = Versions::select_for_kubernetes(kubernetes, locked);
    if let Some(etcd) = &settings.etcd.version {
        let min_version = versions::MIN_ETCD_VERSION;
        if etcd.value < min_version {
            let help = format!("use {min_version} or later, which has the health endpoints that the probe needs");
            return Err(Diagnostic::create_error(format!("etcd {etcd} is too old"))
                .with_label(&etcd.span, "")
                .with_help(help));
        }
        selected.etcd = etcd.value;
    }
    Ok(selected)
}

fn resolve_kubernetes_version(requirement: &Spanned<VersionRequirement>) -> Result<Version, Diagnostic> {
    let known_releases = versions::format_known_releases();
    if !versions::is_supported_release(requirement.release) {
        let error = Diagnostic::create_error(format!("Kubernetes {requirement} is not supported"))
            .with_label(&requirement.span, "")
            .with_help(format!("choose from {known_releases}"));
        return Err(error);
    }
    versions::find_known_version(requirement.value).ok_or_else(|| {
        let help = format!("run `firesteel pin` to lock its newest patch, or choose from {known_releases}");
        Diagnostic::create_error(format!("firesteel knows no patch of Kubernetes {requirement}"))
            .with_label(&requirement.span, "")
            .with_help(help)
    })
}

/// The digest comes from `settings`, else from `lock`, else from the built-in table.
fn resolve_download(
    program: Program,
    arch: Arch,
    site: &Site,
    settings: &settings::Cluster,
    versions: &Versions,
    lock: &Lock,
) -> Result<Download, Diagnostic> {
    let version = versions.get_program_version(program);
    let official_url = versions::format_official_url(program, version, arch);
    let overrides = settings.downloads.get(&program);
    let url_setting = overrides.and_then(|overrides| overrides.url.as_ref());
    let digest_setting = overrides.and_then(|overrides| overrides.sha256.as_ref());
    let custom_url = url_setting.and_then(|setting| setting.get_for_arch(arch));
    let custom_digest = digest_setting.and_then(|setting| setting.get_for_arch(arch));

    let digest = custom_digest.or_else(|| lock.digests.get(&official_url)).copied();
    let Some(sha256) = digest.or_else(|| versions::find_known_digest(program, version, arch)) else {
        let version_node = match program {
            Program::Etcd => site.cluster.get_descendant(["etcd", "version"]),
            _ => site.cluster.get_child("kubernetes"),
        };
        let message = format!("firesteel has no digest for {program} {version} on {arch}");
        let help =
            format!("run `firesteel pin` to read the published one, or set `cluster.downloads.{program}.sha256`");
        return Err(Diagnostic::create_error(message)
            .with_label(&version_node.unwrap_or(&site.cluster).span, "")
            .with_help(help));
    };
    let is_shared = matches!(url_setting, Some(TextOr::Text(_))) || matches!(digest_setting, Some(TextOr::Text(_)));
    Ok(Download {
        url: custom_url.map_or(official_url, Url::to_string),
        sha256,
        version,
        is_official: custom_digest.is_none(),
        shared_arch_span: overrides.filter(|_| is_shared).map(|overrides| overrides.span.clone()),
    })
}

fn resolve_registry(
    site: &Site,
    name: &RegistryName,
    settings: &Spanned<settings::Registry>,
) -> Result<Registry, Diagnostic> {
    let login = match (settings.username.clone(), settings.password.clone()) {
        (Some(username), Some(password)) => Some(Login { username, password }),
        (None, None) => None,
        _ => {
            return Err(Diagnostic::create_error("a login needs both `username` and `password`")
                .with_label(&settings.span, "")
                .with_help("write the password as \"{{secrets.NAME}}\", and keep it under `user:` in secrets.yaml"));
        }
    };
    Ok(Registry {
        name: name.clone(),
        mirror: settings.mirror.clone(),
        ca: settings.ca.as_ref().map(|path| get_file_text(site, path)).transpose()?,
        login,
    })
}

/// Resolves `setting`, the item of `cluster.addons` at `index`.
fn resolve_addon(
    site: &Site,
    index: usize,
    setting: &Spanned<TextOr<String, RemoteAddon>>,
) -> Result<Addon, Diagnostic> {
    let contents = match &setting.value {
        TextOr::Text(path) => {
            let path = Spanned {
                span: setting.span.clone(),
                value: path.clone(),
            };
            AddonContents::Local(Resource::from_bytes(get_file_text(site, &path)?))
        }
        TextOr::Map(remote) => AddonContents::Remote {
            url: remote.url.clone(),
            sha256: remote.sha256,
        },
    };
    Ok(Addon {
        name: format!("50-addon-{:03}", index + 1),
        span: setting.span.clone(),
        contents,
    })
}

/// Returns the text of the local file at `path`. Files are loaded before references are resolved.
pub(super) fn get_file_text(site: &Site, path: &Spanned<String>) -> Result<String, Diagnostic> {
    match site.get_file(&path.span, path) {
        Some(source) => Ok(source.text.clone()),
        None => Err(Diagnostic::create_error("a path cannot contain references").with_label(&path.span, "")),
    }
}
