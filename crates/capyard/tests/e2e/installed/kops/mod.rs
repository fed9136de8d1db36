//! The kOps controllers on a cluster that kOps created, without kops-controller or the GCP
//! provider.

mod secret;
mod worker;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::ObjectMeta;
use capyard_findings::{Blocker, Source};
use capyard_manifest::parse_values;
use capyard_testkit::wait_for;
use serde_json::{Value, json};

use super::Installation;

const EXAMPLE: &str = include_str!("../../../../../../examples/kops.yaml");
const CLUSTER_NAME: &str = "minimal-gce.example.com";

fn decode_secret_value(secret: &Value) -> String {
    String::from_utf8(
        BASE64_STANDARD
            .decode(secret["data"]["value"].as_str().unwrap_or_default())
            .unwrap(),
    )
    .unwrap()
}

fn parse_yaml(text: &str) -> Value {
    parse_values(&Source::new("text", text)).unwrap().remove(0)
}

impl Installation {
    fn create_kops_controller_objects(&self) {
        let config = json!({ "clusterName": CLUSTER_NAME, "cloud": "gce" });
        self.kubectl()
            .run(&format!("create configmap kops-controller -n kube-system --from-literal=config.yaml={config}"))
            .assert_success();
        self.kubectl()
            .run("create serviceaccount kops-controller -n kube-system")
            .assert_success();
    }

    fn get_blocker(&self, object: &str) -> Option<Blocker> {
        Blocker::from_annotation(
            &serde_json::from_value::<ObjectMeta>(self.kubectl().get(object)["metadata"].take())
                .unwrap(),
        )
    }

    #[track_caller]
    fn wait_for_blocker(&self, object: &str, code: &str) -> Blocker {
        wait_for(code, || {
            self.get_blocker(object)
                .filter(|blocker| blocker.code.name() == code)
        })
    }
}
