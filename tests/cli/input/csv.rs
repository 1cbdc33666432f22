//! CSV machine lists.

use super::fixtures::assert_build_error_at;
use crate::support::{LAB_SITE, Site, assert_contains};

const CSV_HEADER: &str = "name,roles,mac,address,params.rack\n";
const W3_ROW: &str = "w3,worker,52:54:00:00:00:23,192.0.2.23/24";
const W4_ROW: &str = "w4,worker,52:54:00:00:00:24,192.0.2.24/24";

fn create_csv_site(csv: &str) -> Site {
    Site::from_text(&format!("include: machines.csv\n{LAB_SITE}")).with_file("machines.csv", csv)
}

#[test]
fn rejects_skipped_csv_row_with_address() {
    let other_cells = "worker,52:54:00:00:00:29,192.0.2.29/24,r1";
    for (name, message) in [
        ("#N/A", "`#N/A` is a spreadsheet error"),
        ("#REF!", "`#REF!` is a spreadsheet error"),
        ("#NV", "starts with `#`"),
        ("#12", "starts with `#`"),
        ("#####", "starts with `#`"),
        (",# later", "starts with `#`"),
    ] {
        let site = create_csv_site(&format!("{CSV_HEADER}{W3_ROW},r1\n{name},{other_cells}\n"));
        assert_build_error_at(&site, message, "machines.csv", name);
    }
    let site = create_csv_site(&format!("{CSV_HEADER}{W3_ROW},#N/A\n"));
    assert_build_error_at(&site, "`#N/A` is a spreadsheet error", "machines.csv", "w3");
}

#[test]
fn rejects_csv_machine_above_header() {
    for row in [W3_ROW, "w3;worker;52-54-00-00-00-23", "w3,worker,,2001:db8::23/64"] {
        let site = create_csv_site(&format!("Rack 1\n{row}\n{CSV_HEADER}{W4_ROW},r1\n"));
        assert_build_error_at(&site, "is above the header", "machines.csv", "w3");
    }
}

#[test]
fn rejects_csv_quote_that_joins_rows() {
    for (rows, message) in [
        (format!("{W3_ROW},\"\n{W4_ROW},\"\n"), "joins several cells or rows"),
        (format!("{W3_ROW},\"\r\n{W4_ROW},\"\r\n"), "joins several cells or rows"),
        (format!("{W3_ROW},\"r1\n{W4_ROW},19\"\n"), "joins several cells or rows"),
        (format!("# w3,\"old\n{W4_ROW},\"\n"), "joins several cells or rows"),
        (format!("# w3,\"old\n{W4_ROW},r1\n"), "unterminated quote"),
        (format!("{W3_ROW},\"\n"), "unterminated quote"),
        (format!("{W3_ROW},\"\"\"\"\n"), "`\"` is a ditto mark"),
    ] {
        assert_build_error_at(
            &create_csv_site(&format!("{CSV_HEADER}{rows}")),
            message,
            "machines.csv",
            "w3",
        );
    }
}

#[test]
fn accepts_csv_comments_titles_and_multiline_cells() {
    let site = create_csv_site(&format!(
        "Rack 1 (192.0.2.0/24)\n# router,192.0.2.1\n# old,name,roles\nname,roles,mac,address,network.dns\n\
         #{W4_ROW}\n# {W4_ROW}\n#TODO: 19\" shelf\n{W3_ROW},\"192.0.2.53,\n192.0.2.54\"\n"
    ));
    assert_contains(
        &site.expect_success("explain w3 network.dns"),
        "network.dns = [192.0.2.1, 192.0.2.53, 192.0.2.54]",
    );
    assert_contains(&site.expect_exit_code("render w4", 1), "no machine named `w4`");
}

#[test]
fn parses_uppercase_booleans_in_conditions_and_matches() {
    let site = create_csv_site(&format!(
        "name,roles,mac,address,params.gpu\n{W3_ROW},TRUE\n{W4_ROW},FALSE\n"
    ));
    let file = "{path: /etc/gpu, contents: {template: gpu.hbs}}";
    let profile = format!("gpu: {{match: {{params: {{gpu: [true, false]}}}}, storage: {{files: [{file}]}}}}");
    site.write_file(
        "site.yaml",
        format!("{}profiles:\n  {profile}\n", site.read_file("site.yaml")),
    );
    site.write_file("gpu.hbs", "{{#if params.gpu}}present{{else}}absent{{/if}}");
    assert_eq!(
        ["w3", "w4"].map(|machine| site.render_file(machine, "/etc/gpu")),
        ["present", "absent"]
    );
}
