//! Retry delays with jitter.

use std::time::Duration;

use crate::Environment;

/// The largest fraction by which jitter lengthens a delay.
const MAX_JITTER_FACTOR: f64 = 0.1;
/// Limits the exponent, so that the multiplier cannot overflow.
const MAX_DOUBLING_COUNT: u32 = 16;
/// A proportional delay is the duration of the failure divided by this.
const PROPORTIONAL_DIVISOR: u32 = 30;

/// Computes retry delays between a minimum and a maximum.
///
/// Jitter lengthens each delay by up to 10%, so that objects which failed together do not retry
/// together. It never shortens one, because the minimum may exist to respect a rate limit. The
/// randomness comes from the environment, so a seeded simulation is reproducible.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    min_delay: Duration,
    max_delay: Duration,
}

impl Backoff {
    /// Creates a backoff that grows from `min_delay` to `max_delay`, before jitter.
    pub const fn new(min_delay: Duration, max_delay: Duration) -> Self {
        Self {
            min_delay,
            max_delay,
        }
    }

    /// Creates a backoff that does not grow.
    pub const fn constant(delay: Duration) -> Self {
        Self::new(delay, delay)
    }

    /// Returns the minimum delay doubled `retry_count` times. The first retry has `retry_count` 0.
    pub fn compute_delay(self, retry_count: u32, environment: &dyn Environment) -> Duration {
        self.clamp_and_jitter(
            self.min_delay
                .saturating_mul(1 << retry_count.min(MAX_DOUBLING_COUNT)),
            environment,
        )
    }

    /// Returns a thirtieth of `failure_duration`, the time since the first consecutive failure.
    ///
    /// This grows slower than [`Self::compute_delay`]. It suits polling a service that is probably
    /// starting, whose first successful response should be noticed promptly.
    pub fn compute_proportional_delay(
        self,
        failure_duration: Duration,
        environment: &dyn Environment,
    ) -> Duration {
        self.clamp_and_jitter(failure_duration / PROPORTIONAL_DIVISOR, environment)
    }

    /// Sleeps for [`Self::compute_delay`].
    pub async fn sleep(self, retry_count: u32, environment: &dyn Environment) {
        tokio::time::sleep(self.compute_delay(retry_count, environment)).await;
    }

    fn clamp_and_jitter(self, delay: Duration, environment: &dyn Environment) -> Duration {
        let delay = delay.max(self.min_delay).min(self.max_delay);
        let mut random_bytes = [0; 2];
        environment.fill_random(&mut random_bytes);
        let fraction = f64::from(u16::from_le_bytes(random_bytes)) / f64::from(u16::MAX);
        delay.saturating_add(delay.mul_f64(fraction * MAX_JITTER_FACTOR))
    }
}

#[cfg(test)]
mod tests {
    use capyard_findings::Failure;
    use capyard_kube_client::{ConnectError, KubeClient};
    use capyard_pki::{KeyAlgorithm, PrivateKey};
    use futures::future::{BoxFuture, pending};
    use jiff::Timestamp;

    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
    const NO_JITTER: FakeEnvironment = FakeEnvironment { random_byte: 0 };
    const FULL_JITTER: FakeEnvironment = FakeEnvironment {
        random_byte: u8::MAX,
    };

    struct FakeEnvironment {
        random_byte: u8,
    }

    impl Environment for FakeEnvironment {
        fn now(&self) -> Timestamp {
            Timestamp::UNIX_EPOCH
        }

        fn fill_random(&self, bytes: &mut [u8]) {
            bytes.fill(self.random_byte);
        }

        fn generate_key(&self, _: KeyAlgorithm) -> BoxFuture<'_, Result<PrivateKey, Failure>> {
            Box::pin(pending())
        }

        fn connect<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Result<KubeClient, ConnectError>> {
            Box::pin(pending())
        }
    }

    #[test]
    fn doubles_delay_up_to_maximum() {
        let delays = [0, 1, 3, 4, u32::MAX]
            .map(|retry_count| BACKOFF.compute_delay(retry_count, &NO_JITTER));
        assert_eq!(delays, [1, 2, 8, 10, 10].map(Duration::from_secs));
    }

    #[test]
    fn clamps_proportional_delay() {
        let failure_durations = [0, 150, 3600].map(Duration::from_secs);
        let delays = failure_durations
            .map(|duration| BACKOFF.compute_proportional_delay(duration, &NO_JITTER));
        assert_eq!(delays, [1, 5, 10].map(Duration::from_secs));
    }

    #[test]
    fn adds_at_most_ten_percent_jitter() {
        assert_eq!(
            BACKOFF.compute_delay(4, &FULL_JITTER),
            Duration::from_secs(11)
        );
    }
}
