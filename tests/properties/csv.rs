//! A machine list reads the same in every CSV dialect that spreadsheets write.

use ::csv::{QuoteStyle, Terminator, WriterBuilder};
use fastrand::Rng;
use firesteel::diagnostic::Source;
use firesteel::site::MachineColumnRules;
use firesteel::tree::csv::parse_records;
use serde_json::{Value, json};

use crate::generators::{check_seeds, generate_text};

const HEADINGS: [&str; 4] = ["name", "roles", "address", "params.note"];

fn write_csv(rng: &mut Rng, rows: &[[String; 4]]) -> String {
    let mut writer = WriterBuilder::new()
        .delimiter(rng.choice(*b",;\t").unwrap())
        .terminator(rng.choice([Terminator::CRLF, Terminator::Any(b'\n')]).unwrap())
        .quote_style(rng.choice([QuoteStyle::Necessary, QuoteStyle::Always]).unwrap())
        .from_writer(Vec::new());
    let mut column_order = [0, 1, 2, 3];
    rng.shuffle(&mut column_order);
    writer.write_record(column_order.map(|index| HEADINGS[index])).unwrap();
    for row in rows {
        if rng.bool() {
            writer.write_record([""; 4]).unwrap();
        }
        writer.write_record(column_order.map(|index| &row[index])).unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

#[test]
fn reads_every_row_in_any_dialect_and_column_order() {
    check_seeds(1000, |rng| {
        let mut rows = Vec::new();
        let mut expected = Vec::new();
        for index in 1..rng.u8(2..10) {
            let (name, address) = (format!("m{index}"), format!("192.0.2.{index}/24"));
            let roles = ["controller", "etcd"].join(rng.choice([" ", ",", "; ", "\n"]).unwrap());
            // Cells are trimmed, and a line break in a cell that takes one value is not a list.
            let note = format!("<{}>", generate_text(rng).replace(['\r', '\n'], ""));
            expected.push(json!({
                "name": name,
                "roles": ["controller", "etcd"],
                "address": [address],
                "params": {"note": note},
            }));
            rows.push([name, roles, address, note]);
        }

        let text = write_csv(rng, &rows);
        let source = Source::from_text("machines.csv", text.as_str());
        let records = parse_records(source, 100, &MachineColumnRules);
        let records = records.unwrap_or_else(|diagnostics| panic!("{diagnostics}\n{text}"));
        let actual: Vec<Value> = records.iter().map(|record| record.to_json()).collect();
        assert_eq!(actual, expected, "{text}");
    });
}
