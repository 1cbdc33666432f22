//! Translates the Butane sections of a merged layer.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::mount::build_mount_unit;
use super::schema::{self, KernelArguments, Passwd, Storage, Systemd};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::ignition::config::{self as ignition, Config};
use crate::ignition::resource::Resource;
use crate::tree::{Node, Spanned};

/// The keys of a layer that are translated. Only snippets may have `ignition`.
pub const SECTIONS: [&str; 5] = ["storage", "systemd", "passwd", "kernel_arguments", "ignition"];

/// Renders the template at the given path.
pub type TemplateRenderer<'a> = &'a dyn Fn(&Spanned<String>) -> Result<String, Diagnostic>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sections {
    storage: Storage,
    systemd: Systemd,
    passwd: Passwd,
    kernel_arguments: KernelArguments,
    ignition: Option<schema::Settings>,
}

/// Returns the config for the Butane sections of `layer`, with the oldest spec version that supports every field.
pub fn translate_layer(layer: &Node, template_renderer: TemplateRenderer) -> Result<Config, Diagnostics> {
    let Sections {
        storage,
        systemd,
        passwd,
        kernel_arguments,
        ignition,
    } = layer.decode_as()?;
    let mut translator = Translator {
        template_renderer,
        diagnostics: Diagnostics::default(),
        requires_spec_3_4: false,
    };
    let mut units: Vec<_> = systemd
        .units
        .into_iter()
        .map(|unit| translator.translate_unit(unit))
        .collect();
    translator.add_mount_units(&storage, &mut units);
    let mut config = Config {
        storage: translator.translate_storage(storage),
        systemd: ignition::Systemd { units },
        passwd: ignition::Passwd {
            users: translator.serialize_entries(&passwd.users, "user", "name"),
            groups: translator.serialize_entries(&passwd.groups, "group", "name"),
        },
        kernel_arguments: ignition::KernelArguments {
            should_exist: kernel_arguments.should_exist,
            should_not_exist: kernel_arguments.should_not_exist,
        },
        ignition: ignition
            .map(|settings| translator.translate_settings(settings))
            .unwrap_or_default(),
    };
    config.ignition.version = if translator.requires_spec_3_4 { "3.4.0" } else { "3.3.0" }.into();
    translator.diagnostics.convert_to_result(config)
}

/// Substitutes a default for each invalid value and continues, so that one run reports every error.
struct Translator<'a> {
    template_renderer: TemplateRenderer<'a>,
    diagnostics: Diagnostics,
    requires_spec_3_4: bool,
}

impl Translator<'_> {
    fn translate_storage(&mut self, storage: Storage) -> ignition::Storage {
        for partition in storage.disks.iter().flat_map(|disk| &disk.partitions) {
            if partition.label.is_none() && partition.number.unwrap_or(0) == 0 {
                self.report_error(
                    &partition.span,
                    "this partition has no `label` or `number`",
                    "add it here",
                );
            }
        }
        ignition::Storage {
            files: storage
                .files
                .into_iter()
                .map(|file| self.translate_file(file))
                .collect(),
            directories: storage
                .directories
                .into_iter()
                .map(|directory| self.translate_directory(directory))
                .collect(),
            links: storage
                .links
                .into_iter()
                .map(|link| self.translate_link(link))
                .collect(),
            disks: self.serialize_entries(&storage.disks, "disk", "device"),
            raid: self.serialize_entries(&storage.raid, "array", "name"),
            filesystems: self.serialize_entries(&storage.filesystems, "file system", "device"),
            luks: self.translate_luks_volumes(storage.luks),
        }
    }

    fn translate_file(&mut self, Spanned { span, value: file }: Spanned<schema::File>) -> ignition::File {
        let contents = file
            .contents
            .map(|contents| self.translate_resource(contents))
            .unwrap_or_default();
        ignition::File {
            path: self.require_field(file.path, &span, "file", "path"),
            mode: file.mode.map(|mode| mode.0),
            // Without `overwrite`, Ignition fails if the OS image already has the file.
            overwrite: file.overwrite.or(contents.source.is_some().then_some(true)),
            user: translate_owner(file.user),
            group: translate_owner(file.group),
            contents,
            append: file
                .append
                .into_iter()
                .map(|resource| self.translate_resource(resource))
                .collect(),
        }
    }

    fn translate_directory(
        &mut self,
        Spanned { span, value: directory }: Spanned<schema::Directory>,
    ) -> ignition::Directory {
        ignition::Directory {
            path: self.require_field(directory.path, &span, "directory", "path"),
            mode: directory.mode.map(|mode| mode.0),
            overwrite: directory.overwrite,
            user: translate_owner(directory.user),
            group: translate_owner(directory.group),
        }
    }

    fn translate_link(&mut self, Spanned { span, value: link }: Spanned<schema::Link>) -> ignition::Link {
        ignition::Link {
            path: self.require_field(link.path, &span, "link", "path"),
            target: Some(self.require_field(link.target, &span, "link", "target")),
            hard: link.hard,
            overwrite: link.overwrite,
            user: translate_owner(link.user),
            group: translate_owner(link.group),
        }
    }

    fn translate_luks_volumes(&mut self, volumes: Vec<Spanned<schema::Luks>>) -> Vec<Json> {
        let mut translated = self.serialize_entries(&volumes, "volume", "name");
        for (json, Spanned { value: volume, .. }) in translated.iter_mut().zip(volumes) {
            let mut tang_servers = volume.clevis.iter().flat_map(|clevis| &clevis.tang);
            self.requires_spec_3_4 |= volume.discard.is_some()
                || !volume.open_options.is_empty()
                || tang_servers.any(|tang| tang.advertisement.is_some());
            if let Some(key) = volume.key_file {
                json["keyFile"] = json!(self.translate_resource(key));
            }
        }
        translated
    }

    fn translate_resource(&mut self, Spanned { span, value: resource }: Spanned<schema::Resource>) -> Resource {
        let schema::Resource {
            inline,
            local,
            template,
            source,
            compression,
            http_headers,
            verification,
        } = resource;
        let compression = compression.filter(|compression| !compression.is_empty());
        let mut translated = Resource::default();
        match (inline.map(|text| text.value), template, source, local) {
            (None, None, source, None) => {
                self.requires_spec_3_4 |= source.as_ref().is_some_and(|url| url.starts_with("arn:"));
                translated = source.map(|url| Resource::from_url(&url)).unwrap_or_default();
                translated.compression = compression;
            }
            (Some(_), None, None, None) | (None, Some(_), None, None) if compression.is_some() => {
                self.report_error(
                    &span,
                    "`compression` cannot be combined with `inline` or `template`, whose contents are not compressed",
                    "remove `compression`: large contents are compressed automatically",
                );
            }
            (Some(text), None, None, None) => translated = Resource::from_bytes(text),
            (None, Some(path), None, None) => translated = Resource::from_bytes(self.render_template(&path)),
            _ => self.report_error(
                &span,
                "the contents have more than one source",
                "keep one of `inline`, `local`, `template` and `source`",
            ),
        }
        translated.http_headers = self.serialize_entries(&http_headers, "header", "name");
        translated.verification = verification
            .map(|verification| to_compact_json(&verification))
            .unwrap_or_default();
        translated
    }

    fn translate_unit(&mut self, Spanned { span, value: unit }: Spanned<schema::Unit>) -> ignition::Unit {
        let translate_dropin = |Spanned { span, value: dropin }: Spanned<schema::Dropin>| ignition::Dropin {
            name: self.require_field(dropin.name, &span, "drop-in", "name"),
            contents: self.translate_unit_contents(dropin.contents, dropin.template),
        };
        ignition::Unit {
            dropins: unit.dropins.into_iter().map(translate_dropin).collect(),
            name: self.require_field(unit.name, &span, "unit", "name"),
            enabled: unit.enabled,
            mask: unit.mask,
            contents: self.translate_unit_contents(unit.contents, unit.template),
        }
    }

    fn translate_unit_contents(
        &mut self,
        contents: Option<String>,
        template: Option<Spanned<String>>,
    ) -> Option<String> {
        let Some(path) = template else { return contents };
        if contents.is_some() {
            self.report_error(
                &path.span,
                "the unit's contents have more than one source",
                "keep one of `contents`, `contents_local` and `template`",
            );
        }
        Some(self.render_template(&path))
    }

    /// Adds a unit for each `with_mount_unit`. As in Butane, the fields of a user's unit with that name take precedence.
    fn add_mount_units(&mut self, storage: &Storage, units: &mut Vec<ignition::Unit>) {
        for filesystem in &storage.filesystems {
            if filesystem.with_mount_unit != Some(true) {
                continue;
            }
            let result = build_mount_unit(filesystem, &storage.luks)
                .map_err(|message| Diagnostic::create_error(message).with_label(&filesystem.span, ""));
            let Some((name, contents)) = self.diagnostics.collect_errors(result) else {
                continue;
            };
            let unit = match units.iter().position(|unit| unit.name == name) {
                Some(index) => &mut units[index],
                None => units.push_mut(ignition::Unit {
                    name,
                    ..Default::default()
                }),
            };
            unit.enabled.get_or_insert(true);
            unit.contents.get_or_insert(contents);
        }
    }

    fn translate_settings(&mut self, settings: schema::Settings) -> ignition::Meta {
        let mut translate_resources = |list: Vec<_>| {
            list.into_iter()
                .map(|item| self.translate_resource(item))
                .collect::<Vec<_>>()
        };
        let settings = to_compact_json(&json!({
            "config": {"merge": translate_resources(settings.config.merge)},
            "proxy": settings.proxy,
            "security": {"tls": {"certificateAuthorities": translate_resources(settings.security.tls.certificate_authorities)}},
            "timeouts": settings.timeouts,
        }));
        ignition::Meta {
            settings: settings.as_object().cloned().unwrap_or_default(),
            ..Default::default()
        }
    }

    /// Serializes `entries`, which need no translation. Reports each entry of type `kind` that lacks the field `key`.
    fn serialize_entries<T: Serialize>(&mut self, entries: &[Spanned<T>], kind: &str, key: &str) -> Vec<Json> {
        let serialize_entry = |entry: &Spanned<T>| {
            let json = to_compact_json(entry);
            if json.get(key).is_none() {
                self.report_missing_field(&entry.span, kind, key);
            }
            json
        };
        entries.iter().map(serialize_entry).collect()
    }

    fn render_template(&mut self, path: &Spanned<String>) -> String {
        self.diagnostics
            .collect_errors((self.template_renderer)(path))
            .unwrap_or_default()
    }

    fn require_field(&mut self, value: Option<String>, span: &Span, kind: &str, key: &str) -> String {
        if value.is_none() {
            self.report_missing_field(span, kind, key);
        }
        value.unwrap_or_default()
    }

    fn report_missing_field(&mut self, span: &Span, kind: &str, key: &str) {
        self.report_error(span, &format!("this {kind} has no `{key}`"), "add it here");
    }

    fn report_error(&mut self, span: &Span, message: &str, help: &str) {
        let error = Diagnostic::create_error(message).with_label(span, "").with_help(help);
        self.diagnostics.add_diagnostic(error);
    }
}

fn translate_owner(owner: Option<schema::Owner>) -> ignition::Owner {
    let schema::Owner { id, name } = owner.unwrap_or_default();
    ignition::Owner { id, name }
}

/// Serializes `value`, omitting fields that are null, an empty list or an empty map.
fn to_compact_json(value: &impl Serialize) -> Json {
    fn remove_empty_fields(json: &mut Json) {
        match json {
            Json::Array(items) => items.iter_mut().for_each(remove_empty_fields),
            Json::Object(map) => map.retain(|_, value| {
                remove_empty_fields(value);
                !(value.is_null() || *value == json!([]) || *value == json!({}))
            }),
            _ => {}
        }
    }
    let mut json = json!(value);
    remove_empty_fields(&mut json);
    json
}
