//! The status page, in headless Chromium.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use super::boot_fixture::{BootFixture, ChildGuard, SERVER_ADDRESS};
use super::client::create_fixture;
use crate::support::assert_contains;
use crate::support::boot_site::BOOT_SITE;

/// Chromium, controlled through the DevTools protocol on a pipe.
struct Browser {
    chromium: ChildGuard,
    messages: BufReader<ChildStdout>,
    session: Option<Json>,
}

impl Browser {
    fn open_page(fixture: &BootFixture, url: &str) -> Self {
        let mut command = fixture.create_command("sh");
        // The test is root in its namespace, and Chromium's sandbox rejects root. The namespace has no external route.
        let script = "exec chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run \
            --disable-background-networking --disable-component-update --disable-sync --user-data-dir=chromium \
            --window-size=1280,800 --remote-debugging-pipe 3<&0 4>&1 >chromium.log 2>&1";
        command
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut chromium = ChildGuard(command.spawn().unwrap());
        let mut browser = Self {
            messages: BufReader::new(chromium.0.stdout.take().unwrap()),
            chromium,
            session: None,
        };
        let target = browser.call_method("Target.createTarget", json!({"url": url}))["targetId"].take();
        let mut attached = browser.call_method("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        browser
    }

    fn call_method(&mut self, method: &str, parameters: Json) -> Json {
        let mut request = json!({"id": 1, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        write!(self.chromium.0.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        let mut messages = (&mut self.messages)
            .split(0)
            .map(|bytes| serde_json::from_slice::<Json>(&bytes.unwrap()).unwrap());
        messages.find(|message| message["id"] == 1).expect("Chromium responds")["result"].take()
    }

    fn evaluate_script(&mut self, script: &str) -> Json {
        self.call_method("Runtime.evaluate", json!({"expression": script, "returnByValue": true}))["result"]["value"]
            .take()
    }

    fn get_page_text(&mut self) -> String {
        self.evaluate_script("document.body.innerText")
            .as_str()
            .unwrap_or_default()
            .into()
    }

    fn list_machine_names(&mut self) -> Json {
        self.evaluate_script("[...document.querySelectorAll('#machines tr')].map(row => row.cells[0].textContent)")
    }
}

#[test]
fn shows_1000_machines_and_refreshes_automatically() {
    let site = format!(
        "include: [many.csv]\n{}",
        BOOT_SITE.replace("name: rack,", "name: rack, cni: none, pod_cidr: 10.128.0.0/12,")
    );
    let fixture = create_fixture(&site);
    let mut csv = "name,roles,mac,address,network.gateway\n".to_owned();
    for index in 0..996 {
        let (high, low) = (index / 200, index % 200);
        let mac = format!("02:00:00:00:{high:02x}:{low:02x}");
        let address = format!("198.18.{}.{}/16", high + 1, low + 1);
        csv += &format!("n{index},worker,{mac},{address},198.18.0.1\n");
    }
    fixture.write_file("many.csv", csv);
    fixture.run_command("firesteel install cp1 w1 ram db n0 n1");
    let server = fixture.start_server("");
    let mut browser = Browser::open_page(&fixture, &format!("http://{SERVER_ADDRESS}/"));
    fixture.wait_until("the table", || browser.get_page_text().contains("6 waiting"));
    assert_eq!(browser.list_machine_names().as_array().unwrap().len(), 1000);
    assert_contains(
        &browser.get_page_text(),
        "cp1\tcontroller, etcd\t192.0.2.11\tflatcar amd64\twaiting",
    );

    fixture.request_cp1_config("");
    fixture.is_live_boot_served("mac=52:54:00:ab:cd:42");
    fixture.request_diskless_config();
    fixture.is_live_boot_served("mac=02:00:00:00:ff:01&serial=%3Cb%3ECZ1%3C/b%3E");
    fixture.request_config(21, "gpt");
    fixture.wait_until("the failure", || {
        browser
            .get_page_text()
            .contains("is not empty (gpt)\nfiresteel install w1 --wipe")
    });
    assert_eq!(
        browser.list_machine_names().as_array().unwrap()[..3],
        ["w1", "cp1", "db"]
    );
    for expected in [
        "1 installing",
        "1 booting",
        "1 installed",
        "02:00:00:00:ff:01\t192.0.2.99",
        "serial <b>CZ1</b>",
    ] {
        assert_contains(&browser.get_page_text(), expected);
    }
    let response = browser.call_method("Page.captureScreenshot", json!({}));
    let screenshot = BASE64_STANDARD.decode(response["data"].as_str().unwrap()).unwrap();
    std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/status.png"), screenshot).unwrap();

    browser.evaluate_script("document.querySelector('button.waiting').click()");
    assert_eq!(browser.list_machine_names().as_array().unwrap().len(), 2);
    browser.evaluate_script("document.querySelector('button.all').click(); document.querySelector('input').focus()");
    browser.call_method("Input.insertText", json!({"text": "ETCD"}));
    assert_eq!(browser.list_machine_names(), json!(["cp1"]));

    fixture.write_file("site.yaml", "invalid: [");
    fixture.wait_until("the reload error", || {
        browser.get_page_text().contains("The site failed to reload")
    });
    drop(server);
    fixture.wait_until("the offline notice", || {
        browser.get_page_text().contains("The server is unreachable")
    });
}
