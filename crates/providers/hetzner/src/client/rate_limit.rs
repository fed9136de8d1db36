//! The client-side rate limiter for one token. Hetzner refills a project's quota at one request
//! per second.

use std::time::Duration;

use tokio::time::Instant;

/// Requests are slowed down when fewer than this many remain, because the cloud controller manager
/// and the CSI driver share the project's quota.
const RESERVED_REQUEST_COUNT: u32 = 300;
/// The interval between requests while the quota is low: half the refill rate.
const THROTTLED_INTERVAL: Duration = Duration::from_secs(2);
/// A request that would wait longer than this fails instead.
const MAX_QUEUE_DELAY: Duration = Duration::from_secs(20);
/// The maximum backoff after HTTP status 429, before jitter is added.
const MAX_BACKOFF: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct RateLimiter {
    /// The earliest time for the next request. `None` while requests are not limited.
    next_send_at: Option<Instant>,
    /// The number of consecutive responses with HTTP status 429.
    throttled_count: u32,
}

impl RateLimiter {
    /// Reserves the time at which a request may be sent. Returns `None` if that is more than
    /// [`MAX_QUEUE_DELAY`] after `now`.
    pub(super) fn reserve_send_time(&mut self, now: Instant) -> Option<Instant> {
        let Some(next_send_at) = &mut self.next_send_at else {
            return Some(now);
        };
        let send_at = now.max(*next_send_at);
        if send_at - now > MAX_QUEUE_DELAY {
            return None;
        }
        *next_send_at = send_at + THROTTLED_INTERVAL;
        Some(send_at)
    }

    /// Records a response other than 429. `remaining_count` is its `RateLimit-Remaining` header.
    pub(super) fn record_response(&mut self, remaining_count: Option<u32>, now: Instant) {
        self.throttled_count = 0;
        if remaining_count.is_some_and(|count| count < RESERVED_REQUEST_COUNT) {
            self.next_send_at.get_or_insert(now + THROTTLED_INTERVAL);
        } else {
            self.next_send_at = None;
        }
    }

    /// Backs off exponentially after HTTP status 429. `jitter_seed` adds up to 49%, so that the
    /// project's clients do not all retry at the same time.
    pub(super) fn record_throttling(&mut self, jitter_seed: u32, now: Instant) {
        let backoff =
            (THROTTLED_INTERVAL * 2_u32.pow(self.throttled_count.min(8))).min(MAX_BACKOFF);
        self.throttled_count += 1;
        self.next_send_at = self
            .next_send_at
            .max(Some(now + backoff + backoff * (jitter_seed % 50) / 100));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reserves up to 50 requests at `now`, and returns the delay of each in seconds.
    fn reserve_delays(limiter: &mut RateLimiter, now: Instant) -> Vec<u64> {
        (0..50)
            .map_while(|_| Some((limiter.reserve_send_time(now)? - now).as_secs()))
            .collect()
    }

    fn build_throttled_limiter(now: Instant) -> RateLimiter {
        let mut limiter = RateLimiter::default();
        for _ in 0..6 {
            limiter.record_throttling(0, now);
        }
        limiter
    }

    #[test]
    fn sends_immediately_by_default() {
        assert_eq!(
            reserve_delays(&mut RateLimiter::default(), Instant::now()),
            [0; 50]
        );
    }

    #[test]
    fn spaces_requests_when_quota_is_low() {
        let now = Instant::now();
        let mut limiter = RateLimiter::default();
        limiter.record_response(Some(RESERVED_REQUEST_COUNT - 1), now);
        assert_eq!(
            reserve_delays(&mut limiter, now),
            [2, 4, 6, 8, 10, 12, 14, 16, 18, 20]
        );
    }

    #[test]
    fn rejects_requests_during_backoff() {
        let now = Instant::now();
        let mut limiter = build_throttled_limiter(now);
        assert!(reserve_delays(&mut limiter, now).is_empty());
        assert!(limiter.reserve_send_time(now + MAX_BACKOFF).is_some());
    }

    #[test]
    fn stops_limiting_when_quota_recovers() {
        let now = Instant::now();
        let mut limiter = build_throttled_limiter(now);
        limiter.record_response(Some(RESERVED_REQUEST_COUNT), now);
        assert_eq!(reserve_delays(&mut limiter, now), [0; 50]);
    }
}
