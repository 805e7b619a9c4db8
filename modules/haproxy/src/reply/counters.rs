use serde::Serialize;

/// A server's figures since the process started. Those of HTTP are `None` in TCP mode.
#[derive(Clone, Debug, Serialize)]
pub struct Counters {
    pub requests: Option<u64>,
    pub responses_1xx: Option<u64>,
    pub responses_2xx: Option<u64>,
    pub responses_3xx: Option<u64>,
    pub responses_4xx: Option<u64>,
    pub responses_5xx: Option<u64>,
    pub responses_other: Option<u64>,
    pub connection_errors: Option<u64>,
    pub response_errors: Option<u64>,
    pub client_aborts: Option<u64>,
    pub server_aborts: Option<u64>,
    pub retries: Option<u64>,
    pub redispatches: Option<u64>,
    pub queue_ms: Option<u64>,
    pub connect_ms: Option<u64>,
    pub response_ms: Option<u64>,
    pub total_ms: Option<u64>,
}

impl Counters {
    pub(super) fn read(column: impl Fn(&str) -> Option<u64>) -> Self {
        Counters {
            requests: column("req_tot"),
            responses_1xx: column("hrsp_1xx"),
            responses_2xx: column("hrsp_2xx"),
            responses_3xx: column("hrsp_3xx"),
            responses_4xx: column("hrsp_4xx"),
            responses_5xx: column("hrsp_5xx"),
            responses_other: column("hrsp_other"),
            connection_errors: column("econ"),
            response_errors: column("eresp"),
            client_aborts: column("cli_abrt"),
            server_aborts: column("srv_abrt"),
            retries: column("wretr"),
            redispatches: column("wredis"),
            queue_ms: column("qtime"),
            connect_ms: column("ctime"),
            response_ms: column("rtime"),
            total_ms: column("ttime"),
        }
    }
}
