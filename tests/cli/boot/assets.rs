//! The files under `/assets/`.

use super::run_script;
use crate::support::boot_server::{BootServer, parse_response, send_request};
use crate::support::boot_site::BOOT_SITE;
use crate::support::{Site, assert_contains};

#[test]
fn serves_asset_ranges_and_rejects_private_files() {
    let site = Site::from_text(BOOT_SITE).with_file("images/a b.img", "0123456789");
    site.expect_success("build");
    run_script(&site, "cp secrets.yaml .hidden; chmod 644 .hidden site.yaml images/*");
    let server = BootServer::start_server(&site, "--assets .");

    let path = "/assets/images/a%20b.img";
    let request_range = |range: &str| {
        let head = format!("GET {path} HTTP/1.0\r\nRange: bytes={range}");
        parse_response(&send_request(&server.address, &head))
    };
    assert_eq!(server.send_get_request(path), (200, "0123456789".into()));
    assert_eq!(request_range("2-4"), (206, "234".into()));
    assert_eq!(request_range("20-").0, 416);
    let head_response = send_request(&server.address, &format!("HEAD {path} HTTP/1.0"));
    assert_contains(&head_response, "Content-Length: 10");

    let absolute_path = site.get_path("images/a%20b.img").display().to_string();
    for path in [
        "secrets.yaml",
        "out/cp1.ign",
        "out/kubeconfig",
        ".hidden",
        "images",
        "",
        "images/%2e%2e/site.yaml",
        &absolute_path,
    ] {
        assert_eq!(server.send_get_request(&format!("/assets/{path}")).0, 404, "{path}");
    }
}

#[test]
fn rejects_secret_asset_with_any_mode() {
    let site = Site::from_text(BOOT_SITE);
    site.expect_success("build");
    site.write_file("public/other/secrets.yaml", "user: {disk: hunter2}\n");
    site.write_file("public/snippet.ign", r#"{"ignition":{"version":"3.3.0"}}"#);
    // The test uses copies, because the server restores the private mode of the site's own secrets file.
    run_script(
        &site,
        "cp -r secrets.yaml out public; cd public
         cp secrets.yaml backup; cp out/w1.ign w1.img; ln -s out/kubeconfig link; chmod -R a+rX .",
    );
    let server = BootServer::start_server(&site, "--assets public");
    for path in [
        "secrets.yaml",
        "other/secrets.yaml",
        "backup",
        "out/cp1.ign",
        "w1.img",
        "out/kubeconfig",
        "link",
    ] {
        let expected = (404, "files that contain keys or secrets are not served\n".into());
        assert_eq!(server.send_get_request(&format!("/assets/{path}")), expected, "{path}");
    }
    assert_eq!(server.send_get_request("/assets/snippet.ign").0, 200);
}
