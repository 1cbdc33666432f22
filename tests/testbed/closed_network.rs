//! A site on a closed network: all egress uses a proxy, the registry requires a login, and users authenticate with OIDC.

use std::collections::BTreeSet;

use anyhow::ensure;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};

use crate::harness::{Testbed, wait_until};
use crate::support::assert_contains;

const ISSUER_URL: &str = "https://192.0.2.1:8443";

const SITE: &str = r#"
cluster: {name: closed}
defaults:
  network: {gateway: 192.0.2.1}
  proxy:
    http: "http://site:{{secrets.proxy}}@192.0.2.1:3128"
    https: "http://site:{{secrets.proxy}}@192.0.2.1:3128"
machines:
  - name: cp1
    roles: [controller, etcd]
    mac: 52:54:00:00:00:11
    address: 192.0.2.11/24
    authentication_config:
      jwt:
        - issuer: {url: "https://192.0.2.1:8443", audiences: [closed], certificateAuthority: CA}
          claimMappings:
            username: {claim: sub, prefix: "oidc:"}
            groups: {claim: groups, prefix: "oidc:"}
  - {name: w1, roles: [worker], mac: "52:54:00:00:00:21", address: 192.0.2.21/24, os: fcos}
"#;

/// The pause image comes from the private registry by name, and the others through it as a mirror.
const REGISTRIES: &str = r#"
cluster:
  images: {pause: "registry.test:5443/pause:3.10.1"}
  registries:
    registry.test:5443: {ca: ca.crt, username: puller, password: "{{secrets.registry}}"}
    registry.k8s.io: &mirror {mirror: "https://mirror.test:5443", ca: ca.crt, username: puller, password: "{{secrets.registry}}"}
    docker.io: *mirror
"#;

/// Both values have characters that need escaping in a unit, an environment file or TOML.
const SECRETS: &str = r#"
user:
  proxy: pass%2Dword
  registry: 's3"cr\et $x'
"#;

/// The registry's password, as bcrypt.
const HTPASSWD: &str = "puller:$2b$04$firesteelfiresteelfireRu3cB6gkHp02Gu7xI7dSWdSB2O0WmSu\n";

#[test]
fn boots_through_proxy_and_accepts_oidc_tokens() {
    let testbed = Testbed::create_empty();
    generate_certificates(&testbed);
    let ca_certificate = testbed.read_file("ca.crt");
    testbed.write_file("secrets.yaml", SECRETS);
    testbed.set_overrides(REGISTRIES);
    testbed.build_site(&SITE.replace("CA", &json!(ca_certificate).to_string()));

    start_proxy(&testbed);
    start_registry(&testbed);
    let issuer = Issuer::generate_key();
    issuer.start_server(&testbed);
    restrict_router_traffic(&testbed);

    testbed.power_on_all_hosts();
    testbed.wait_for_all_nodes();
    for host in testbed.list_hosts() {
        assert!(
            host.try_run_script("curl -sf http://lan.test:5000/v2/").is_err(),
            "{} can bypass the proxy",
            host.name
        );
    }

    // Generates traffic between every pair of components. None of it may use the proxy.
    testbed.start_pod("web", "w1");
    testbed.wait_for_pod_log("web");
    testbed.run_kubectl("expose pod web --port=8080");
    assert_eq!(testbed.fetch_from_pod("web", "http://web:8080"), "web");
    assert_eq!(
        list_proxied_hosts(&testbed),
        ["lan.test", "mirror.test", "registry.test"].map(String::from).into()
    );

    let registry_log = testbed.read_file("registry.log");
    for image in [
        "pause",
        "kube-apiserver",
        "kube-proxy",
        "coredns/coredns",
        "library/busybox",
    ] {
        let is_blob_download =
            |line: &str| line.contains(&format!("\"GET /v2/{image}/blobs/")) && line.contains("\" 200 ");
        assert!(
            registry_log.lines().any(is_blob_download),
            "the registry never served {image}"
        );
    }

    let query_identity = |token: &str| {
        testbed.try_run_kubectl(&format!(
            "--kubeconfig=/dev/null --server=https://192.0.2.11:6443 --certificate-authority={} --token={token} \
             auth whoami -o jsonpath='{{.status.userInfo.username}} {{.status.userInfo.groups}}'",
            testbed
                .get_host("cp1")
                .get_disk_path("/etc/kubernetes/pki/ca.crt")
                .display()
        ))
    };
    assert_eq!(
        wait_until("the API server accepts the token", || query_identity(
            &issuer.issue_token("closed")
        )),
        r#"oidc:tester ["oidc:operators","system:authenticated"]"#
    );
    for invalid_token in [
        issuer.issue_token("another-cluster"),
        Issuer::generate_key().issue_token("closed"),
    ] {
        let error = query_identity(&invalid_token).unwrap_err();
        assert_contains(&error.to_string(), "Unauthorized");
    }
}

/// Generates a private CA, and one certificate for the registry and the issuer.
fn generate_certificates(testbed: &Testbed) {
    testbed.run_on_lan(
        "create_certificate() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout $1.key -out $1.crt -subj /CN=$1 ${@:2}; }
         create_certificate ca
         create_certificate server -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
           -addext subjectAltName=DNS:registry.test,DNS:mirror.test,IP:192.0.2.1",
    );
}

fn start_proxy(testbed: &Testbed) {
    testbed.write_file(
        "proxy.conf",
        "Port 3128\nListen 192.0.2.1\nLogLevel Connect\nBasicAuth site pass-word\n",
    );
    testbed.spawn_on_lan("proxy", "exec tinyproxy -d -c proxy.conf");
}

/// Returns the destination hosts of the requests in the proxy's log.
fn list_proxied_hosts(testbed: &Testbed) -> BTreeSet<String> {
    let log = testbed.read_file("proxy.log");
    let mut hosts = BTreeSet::new();
    for line in log.lines().filter(|line| line.contains("Request (")) {
        // The line ends with `METHOD TARGET VERSION`. TARGET is a URL or HOST:PORT.
        let target = line.rsplit(' ').nth(1).unwrap().trim_start_matches("http://");
        let host = target.split(['/', ':']).next().unwrap();
        hosts.insert(host.to_owned());
    }
    hosts
}

fn start_registry(testbed: &Testbed) {
    testbed.add_dns_record("registry.test", "198.18.0.1");
    testbed.add_dns_record("mirror.test", "198.18.0.1");
    testbed.write_file("htpasswd", HTPASSWD);
    testbed.spawn_on_lan(
        "registry",
        r#"REGISTRY_HTTP='{addr: ":5443", tls: {certificate: server.crt, key: server.key}}' \
           REGISTRY_AUTH='{htpasswd: {realm: closed, path: htpasswd}}' exec docker-registry serve "$TESTBED/registry.yaml""#,
    );
    wait_until("the registry requires a login", || {
        let status = testbed
            .try_run_on_lan("curl -s -o /dev/null -w '%{http_code}' --cacert ca.crt https://registry.test:5443/v2/")?;
        ensure!(status == "401", "the status is {status}, expected 401");
        Ok(())
    });
}

/// Allows connections to the proxy and the issuer on the hosts' subnet, and rejects all others, including DNS.
fn restrict_router_traffic(testbed: &Testbed) {
    testbed.run_on_lan(
        "nft -f - <<END
         table inet closed {
           chain input {
             type filter hook input priority 0
             ct state established accept
             iif lan ip daddr 192.0.2.1 tcp dport { 3128, 8443 } accept
             iif lan meta l4proto { tcp, udp } reject
           }
         }\nEND",
    );
}

/// A mock OIDC issuer: serves a discovery document and a key set over TLS, and signs tokens.
struct Issuer(EcdsaKeyPair);

impl Issuer {
    fn generate_key() -> Issuer {
        let random = SystemRandom::new();
        let key = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
        Issuer(EcdsaKeyPair::from_pkcs8(&ES256, key.as_ref()).unwrap())
    }

    fn start_server(&self, testbed: &Testbed) {
        let (x, y) = self.0.public_key().as_ref()[1..].split_at(32);
        let keys = json!({"keys": [{"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)}]});
        let discovery = json!({"issuer": ISSUER_URL, "jwks_uri": format!("{ISSUER_URL}/keys")});
        testbed.write_file("issuer/keys", keys.to_string());
        testbed.write_file("issuer/.well-known/openid-configuration", discovery.to_string());
        testbed.spawn_on_lan(
            "issuer",
            "cd issuer; exec openssl s_server -WWW -accept 8443 -cert ../server.crt -key ../server.key",
        );
    }

    fn issue_token(&self, audience: &str) -> String {
        let encode_segment = |value: Value| BASE64.encode(value.to_string());
        let expiry = time::OffsetDateTime::now_utc().unix_timestamp() + 3600;
        let claims =
            json!({"iss": ISSUER_URL, "aud": audience, "exp": expiry, "sub": "tester", "groups": ["operators"]});
        let signing_input = format!("{}.{}", encode_segment(json!({"alg": "ES256"})), encode_segment(claims));
        let signature = self.0.sign(&SystemRandom::new(), signing_input.as_bytes()).unwrap();
        format!("{signing_input}.{}", BASE64.encode(signature))
    }
}
