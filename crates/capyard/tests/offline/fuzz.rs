//! Fuzz tests of capyard's own parsers. None may panic, overflow its stack or hang.
//!
//! The second argument of `run_counted_seeds` is the minimum number of cases that must reach their
//! assertions. It fails a test whose mutations are all rejected early.

use std::io::Write;
use std::sync::LazyLock;

use capyard_api::{FieldPath, KubernetesVersion};
use capyard_backup::archive::{self, Encryption};
use capyard_findings::{Source, to_sarif};
use capyard_manifest::{InputOrigin, LoadedManifests, Variables, parse_values, to_yaml_stream};
use capyard_pki::{DialAddress, Endpoint};
use capyard_testkit::fuzz::{run_counted_seeds, run_seeds};
use serde_json::{Value, json};

use crate::SCHEME;

const VARIABLES: &str = "
CLUSTER_NAME=lab
export A='añb/c' # a comment
HCLOUD_TOKEN=\"sec\\\"ret\"
MAAS_ENDPOINT=http://127.0.0.1:1/MAAS
MAAS_API_KEY=a:b:c
CLUSTER_APIENDPOINT_HOST=lab.example
BMC_USERNAME=a
BMC_PASSWORD=b
IMAGE_URL=http://images.example/a.raw
IMAGE_CHECKSUM=http://images.example/sums
";

static EXAMPLES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut paths = Vec::from_iter(crate::list_repository_files("examples"));
    paths.sort();
    paths
        .into_iter()
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect()
});

fn read_manifest(manifest: &str, env_file: &str) -> LoadedManifests {
    let mut variables = Variables::default();
    let findings = variables.load_env_file(&Source::new("env", env_file));
    let mut loaded_manifests = LoadedManifests::new(Some(variables), "default");
    loaded_manifests.findings = findings;
    loaded_manifests.add_source(
        capyard_manifest::decode_source("manifest", manifest.into()),
        InputOrigin::Explicit,
    );
    loaded_manifests
}

/// Runs every stage of `check`. Returns whether there was a finding to assert on.
fn run_check(manifest: &str, env_file: &str) -> bool {
    let mut reading = read_manifest(manifest, env_file);
    let (objects, mut findings) = SCHEME.load_objects(&mut reading);
    findings.extend(SCHEME.validate_objects(&objects));
    let findings = reading.collect_findings(findings);
    for finding in findings.iter().take(20) {
        assert!(
            !finding.render(false).contains(['\x1b', '\0']),
            "a rendered finding contains ESC or NUL"
        );
        assert_eq!(finding.to_json()["code"], finding.code.name());
    }
    to_sarif(&findings, "");
    !findings.is_empty()
}

fn parse_objects(example: &str) -> Vec<Value> {
    read_manifest(example, VARIABLES)
        .documents
        .into_iter()
        .map(|document| document.value)
        .collect()
}

#[test]
fn checks_mutated_manifest_text() {
    run_counted_seeds(1_500, 300, |fuzzer| {
        let example = fuzzer.choose_element(&EXAMPLES);
        let variables = if fuzzer.0.bool() {
            fuzzer.mutate_text(VARIABLES)
        } else {
            VARIABLES.into()
        };
        run_check(&fuzzer.mutate_text(example), &variables)
    });
}

#[test]
fn checks_mutated_variable_expressions() {
    run_counted_seeds(1_500, 300, |fuzzer| {
        let variables = if fuzzer.0.bool() {
            fuzzer.mutate_text(VARIABLES)
        } else {
            VARIABLES.into()
        };
        run_check(
            &fuzzer.mutate_text("a: ${A:=${B:-b}} ${A:1:2} ${A/ñ/n} ${A%/*} $${A}"),
            &variables,
        )
    });
}

/// Mutated values reach ClusterClass patches, templates and CEL rules, Talos patches, and every
/// address and duration parser.
#[test]
fn checks_mutated_field_values() {
    let examples = Vec::from_iter(EXAMPLES.iter().map(|example| parse_objects(example)));
    run_counted_seeds(1_500, 150, |fuzzer| {
        let mut objects = fuzzer.choose_element(&examples).clone();
        for _ in 0..fuzzer.0.u8(1..4) {
            let index = fuzzer.0.usize(..objects.len());
            if let Some(spec) = objects[index].get_mut("spec") {
                fuzzer.mutate_json(spec);
            }
        }
        let text = to_yaml_stream(&objects);
        assert_eq!(
            parse_values(&Source::new("", &text)).ok().as_ref(),
            Some(&objects),
            "the YAML round trip changed the objects"
        );
        run_check(&text, VARIABLES)
    });
}

#[test]
fn checks_mutated_class_patches_and_cel_rules() {
    let objects = parse_objects(include_str!("../../../../examples/class.yaml"));
    let templates = [
        r#"{{ range $i, $a := list 1 2 }}- {{ add $i $a | printf "%03d" }}{{ end }}"#,
        r#"{{ .builtin.cluster.name | trunc 3 | upper | quote }}"#,
        r#"{{ if semverCompare ">=1.30" "v1.34.3" }}{{ dict "a" (substr 1 2 "añb") | toYaml | nindent 2 }}{{ end }}"#,
        r#"{{ index (splitList "." "a.b") 1 | repeat 2 | b64enc }}{{ div 4 2 }}{{ mod 4 3 }}"#,
    ];
    let rules = [
        "self.size() > 1 && self.matches('^[a-z]+$')",
        "[1, 2].all(a, a / 1 > 0) ? self != oldSelf : self[0] == 'a'",
    ];
    run_counted_seeds(1_500, 150, |fuzzer| {
        let mut objects = objects.clone();
        let class = &mut objects
            .iter_mut()
            .find(|object| object["kind"] == "ClusterClass")
            .unwrap()["spec"];
        let template = *fuzzer.choose_element(&templates);
        let rule = *fuzzer.choose_element(&rules);
        match fuzzer.0.u8(..4) {
            0 => {
                class["variables"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] =
                    json!([{ "rule": fuzzer.mutate_text(rule) }])
            }
            1 => class["patches"][0]["enabledIf"] = fuzzer.mutate_text(template).into(),
            2 => fuzzer.mutate_json(&mut class["variables"]),
            _ => fuzzer.mutate_json(&mut class["patches"]),
        }
        run_check(&to_yaml_stream(&objects).replace("${", "$ {"), VARIABLES)
    });
}

#[test]
fn renders_mutated_name_templates_without_panic() {
    run_seeds(1_500, |fuzzer| {
        let _ = capyard_go_template::render_template(
            &fuzzer.mutate_text("{{ .cluster.name }}-{{ .random }}"),
            &json!({}),
        );
    });
}

#[test]
fn checks_mutated_talos_patches() {
    let objects = parse_objects(include_str!("../../../../examples/hetzner-talos.yaml"));
    let patches = Vec::from_iter(
        include_str!("talos-patches.txt")
            .lines()
            .filter(|line| line.starts_with('{'))
            .flat_map(|line| line.split(" => ")),
    );
    run_counted_seeds(500, 50, |fuzzer| {
        let mut objects = objects.clone();
        let patch = *fuzzer.choose_element(&patches);
        let template = objects
            .iter_mut()
            .find(|object| object["kind"] == "TalosConfigTemplate")
            .unwrap();
        template["spec"]["template"]["spec"]["strategicPatches"] =
            json!([fuzzer.mutate_text(patch)]);
        run_check(&to_yaml_stream(&objects), VARIABLES)
    });
}

/// Returns a mutated address, version or field path.
fn generate_scalar(fuzzer: &mut capyard_testkit::fuzz::Fuzzer) -> String {
    let samples = [
        "api.example.com:6443",
        "[2001:db8::1]:443",
        "192.0.2.1",
        "fe80::1%eth0",
        "::ffff:169.254.0.1",
        "v1.34.3-rc.1+a",
        "a.b[0].c",
    ];
    let sample = *fuzzer.choose_element(&samples);
    fuzzer.mutate_text(sample)
}

#[test]
fn parsed_endpoint_survives_round_trip() {
    run_counted_seeds(20_000, 100, |fuzzer| {
        let Ok(endpoint) = Endpoint::parse(&generate_scalar(fuzzer), 6443) else {
            return false;
        };
        assert_eq!(
            Endpoint::parse(&endpoint.to_string(), 1).as_ref(),
            Ok(&endpoint)
        );
        assert!(
            endpoint
                .url()
                .parse::<http::Uri>()
                .is_ok_and(|url| url.port_u16() == Some(endpoint.port()))
        );
        true
    });
}

#[test]
fn parsed_dial_address_is_routable_unicast() {
    run_counted_seeds(20_000, 10, |fuzzer| {
        let Ok(address) = generate_scalar(fuzzer).parse::<DialAddress>() else {
            return false;
        };
        let ip = address.ip().to_canonical();
        assert!(
            !ip.is_unspecified() && !ip.is_multicast() && !ip.to_string().starts_with("169.254.")
        );
        true
    });
}

#[test]
fn parsed_version_survives_round_trip() {
    run_counted_seeds(20_000, 10, |fuzzer| {
        let Ok(version) = generate_scalar(fuzzer).parse::<KubernetesVersion>() else {
            return false;
        };
        assert_eq!(version.to_string().parse().ok(), Some(version));
        true
    });
}

#[test]
fn field_path_resolves_to_null_in_null() {
    run_seeds(20_000, |fuzzer| {
        assert!(
            FieldPath::from(&*generate_scalar(fuzzer))
                .get(&Value::Null)
                .is_null()
        )
    });
}

#[test]
fn opened_backup_survives_round_trip() {
    let items = parse_objects(crate::DEMO)
        .into_iter()
        .map(|object| json!({ "resource": "things", "object": object }));
    let backup_json = json!({ "format": 1, "capyard": "0.1.0", "taken": "2030-01-01T00:00:00Z", "items": Vec::from_iter(items) });
    run_counted_seeds(1_000, 200, |fuzzer| {
        let mut file = Vec::new();
        let mut encoder = flate2::write::GzEncoder::new(&mut file, flate2::Compression::fast());
        encoder
            .write_all(fuzzer.mutate_response(&backup_json.to_string()).as_bytes())
            .and_then(|()| encoder.finish())
            .unwrap();
        let Ok(snapshot) = archive::decode_snapshot(&file, Encryption::None) else {
            return false;
        };
        assert_eq!(
            archive::decode_snapshot(
                &archive::encode_snapshot(&snapshot, Encryption::None).unwrap(),
                Encryption::None
            )
            .unwrap(),
            snapshot
        );
        true
    });
}

#[test]
fn rejects_mutated_encryption_header() {
    run_seeds(1_000, |fuzzer| {
        let header = fuzzer.mutate_text(
            "age-encryption.org/v1\n-> scrypt c2FsdHNhbHRzYWx0c2FsdA 18\nAAAA\n--- AAAA\n",
        );
        assert!(
            archive::detect_encryption(header.as_bytes())
                .and_then(|_| archive::decode_snapshot(header.as_bytes(), Encryption::None))
                .is_err()
        );
    });
}
