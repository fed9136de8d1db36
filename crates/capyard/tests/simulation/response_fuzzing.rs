//! Responses with corrupted content, from the providers' APIs and from the API server.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use capyard_hetzner_simulation::HetznerFixture;
use capyard_maas_simulation::MaasFixture;
use capyard_metal3_simulation::Metal3Fixture;
use capyard_simulation_harness::{ResponseSource, set_response_mutator};
use capyard_testkit::fuzz::{Fuzzer, run_seeds};

/// No invariant can hold against corrupted responses, so this checks only for panics. The manager
/// catches them, so they are counted in a panic hook.
#[test]
fn corrupted_responses_cause_no_panic() {
    static PANIC_COUNT: AtomicU32 = AtomicU32::new(0);
    static CORRUPTED_COUNT: AtomicU32 = AtomicU32::new(0);
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANIC_COUNT.fetch_add(1, Relaxed);
        default_hook(panic);
    }));
    let constructors = [
        HetznerFixture::create_applied,
        MaasFixture::create_applied,
        Metal3Fixture::create_applied,
    ];
    run_seeds(24, |fuzzer| {
        let mut simulation = fuzzer.choose_element(&constructors)(1, 1);
        let panic_count_before = PANIC_COUNT.load(Relaxed);
        let source = *fuzzer.choose_element(&[
            ResponseSource::Provider,
            ResponseSource::Provider,
            ResponseSource::ApiServer,
        ]);
        let mut body_fuzzer = Fuzzer(fuzzer.0.fork());
        set_response_mutator(source, move |body| {
            if body_fuzzer.0.u8(..3) != 0 {
                return body;
            }
            CORRUPTED_COUNT.fetch_add(1, Relaxed);
            body_fuzzer.mutate_response(&body)
        });
        simulation.run_for(120, &[]);
        simulation.delete_manifest();
        simulation.run_for(60, &[]);
        assert_eq!(PANIC_COUNT.load(Relaxed), panic_count_before);
    });
    assert!(CORRUPTED_COUNT.load(Relaxed) > 0);
}
