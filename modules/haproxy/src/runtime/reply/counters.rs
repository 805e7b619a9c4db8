use serde::Serialize;

/// Declares each field of [`Counters`] with its column of `show stat`.
macro_rules! counters {
    ($($field:ident: $column:literal,)*) => {
        /// A server's figures since the process started. Those of HTTP are `None` in TCP mode.
        #[derive(Clone, Debug, Serialize)]
        pub struct Counters {
            $(pub $field: Option<u64>,)*
        }

        impl Counters {
            pub(super) const COLUMNS: [&str; [$($column),*].len()] = [$($column),*];

            /// From the figures of those columns, in their order.
            pub(super) fn new([$($field),*]: [Option<u64>; Self::COLUMNS.len()]) -> Self {
                Counters { $($field),* }
            }
        }
    };
}

counters! {
    requests: "req_tot",
    responses_1xx: "hrsp_1xx",
    responses_2xx: "hrsp_2xx",
    responses_3xx: "hrsp_3xx",
    responses_4xx: "hrsp_4xx",
    responses_5xx: "hrsp_5xx",
    responses_other: "hrsp_other",
    connection_errors: "econ",
    response_errors: "eresp",
    client_aborts: "cli_abrt",
    server_aborts: "srv_abrt",
    retries: "wretr",
    redispatches: "wredis",
    downs: "chkdown",
    queue_ms: "qtime",
    connect_ms: "ctime",
    response_ms: "rtime",
    total_ms: "ttime",
}
