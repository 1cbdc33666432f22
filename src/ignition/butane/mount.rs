//! Generates the mount or swap unit for `with_mount_unit`.

use super::schema::{Filesystem, Luks};
use crate::tree::Spanned;

/// Returns the name and the contents of the unit that mounts `filesystem`, or an error message.
pub fn build_mount_unit(filesystem: &Filesystem, volumes: &[Spanned<Luks>]) -> Result<(String, String), String> {
    let require_field = |key: &str, value: &Option<String>| {
        let value = value.clone().filter(|value| !value.is_empty());
        value.ok_or_else(|| format!("`with_mount_unit` requires the file system's `{key}`"))
    };
    let device = require_field("device", &filesystem.device)?;
    let format = require_field("format", &filesystem.format)?;
    let is_remote = volumes.iter().any(|volume| is_unlocked_over_network(volume, &device));

    let mut options = filesystem.mount_options.clone();
    if is_remote {
        options.push("_netdev".into());
    }
    let options_line = if options.is_empty() {
        String::new()
    } else {
        format_setting("Options", &options.join(","))?
    };
    let what_line = format_setting("What", &device)?;
    let escaped_device = escape_path(&device);
    if format == "swap" {
        let text = format!("[Swap]\n{what_line}{options_line}\n[Install]\nRequiredBy=swap.target\n");
        return Ok((format!("{escaped_device}.swap"), text));
    }

    let path = require_field("path", &filesystem.path)?;
    let where_line = format_setting("Where", &path)?;
    let type_line = format_setting("Type", &format)?;
    let target = if is_remote { "remote-fs" } else { "local-fs" };
    let text = format!(
        "[Unit]\nRequires=systemd-fsck@{escaped_device}.service\nAfter=systemd-fsck@{escaped_device}.service\n\n\
         [Mount]\n{where_line}{what_line}{type_line}{options_line}\n[Install]\nRequiredBy={target}.target\n"
    );
    Ok((format!("{}.mount", escape_path(&path)), text))
}

fn is_unlocked_over_network(volume: &Luks, device: &str) -> bool {
    let mapper_prefixes = ["/dev/mapper/", "/dev/disk/by-id/dm-name-"];
    let name = mapper_prefixes.iter().find_map(|prefix| device.strip_prefix(prefix));
    name == volume.name.as_deref() && volume.clevis.as_ref().is_some_and(|clevis| !clevis.tang.is_empty())
}

fn format_setting(key: &str, value: &str) -> Result<String, String> {
    if value.contains(char::is_control) || value.ends_with('\\') {
        return Err(format!("{value:?} cannot be written on one line of a mount unit"));
    }
    Ok(format!("{key}={}\n", value.replace('%', "%%")))
}

/// Escapes `path` as `systemd-escape --path` does.
fn escape_path(path: &str) -> String {
    let components: Vec<_> = path.split('/').filter(|component| !component.is_empty()).collect();
    if components.is_empty() {
        return "-".into();
    }
    let escape_byte = |(index, byte): (usize, u8)| match byte {
        b'/' => "-".into(),
        b'.' if index > 0 => ".".into(),
        b':' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    components.join("/").bytes().enumerate().map(escape_byte).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_paths_like_systemd() {
        assert_eq!(escape_path("/"), "-");
        assert_eq!(escape_path("/var//lib/etcd/"), "var-lib-etcd");
        assert_eq!(escape_path("/dev/disk/by-label/a.b"), r"dev-disk-by\x2dlabel-a.b");
        assert_eq!(escape_path("/.é x"), r"\x2e\xc3\xa9\x20x");
    }
}
