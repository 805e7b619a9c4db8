use sluice_protocol::Type::{Bool, Float, Int, List, Path, Str};
use sluice_protocol::{Opt, Returned, Spec};

const fn flag(name: &'static str, doc: &'static [&'static str]) -> Opt {
    Opt::new(name, Bool, doc).default("false")
}

#[rustfmt::skip]
pub const SPEC: Spec = Spec {
    name: "haproxy",
    summary: "Take servers out of HAProxy, wait for their sessions, and put them back",
    doc: &[
        "Disables, drains and enables HAProxy's backend servers through its command socket, and sets their weight.",
        "It takes the options of C(community.general.haproxy). Every reply is checked, and the state is read back.",
        "It needs no Python on the load balancer.",
    ],
    options: &[
        Opt::new("state", Str, &[
            "V(disabled) is HAProxy's MAINT, which stops all new traffic.",
            "V(drain) stops new traffic except from sticky clients. A server in MAINT stays there.",
        ]).required().choices(&["enabled", "disabled", "drain"]),
        Opt::new("host", List(&Str), &[
            "The server's name in HAProxy's configuration, or several. All change together, under one deadline.",
        ]).required(),
        Opt::new("backend", List(&Str), &["One backend or several. By default, every backend that has the host."]),
        Opt::new("weight", Str, &[
            "A weight from 0 to 256, or a percentage of the configured weight such as V(50%). Applies in every state.",
        ]),
        Opt::new("socket", List(&Path), &[
            "The C(stats socket), which needs C(level admin): a path, V(tcp://HOST:PORT), or an address that starts \
             with V(ipv4@), V(ipv6@) or V(unix@).",
            "A list reaches several processes. All are checked before any is changed, and sessions are summed.",
            "By default V(/var/run/haproxy.sock). If that is absent, the one usual place that exists, such as \
             V(/run/haproxy/admin.sock) or V(/var/lib/haproxy/stats).",
        ]),
        Opt::new("master_socket", List(&Path), &[
            "The master socket (HAProxy's C(-S)), alone or beside O(socket). With it, the sessions that old workers \
             hold after a reload are waited for and cut too. A list serves several instances.",
        ]),
        Opt::new("state_file", Path, &[
            "HAProxy's C(server-state-file). It is replaced atomically after every change, keeping its owner and \
             mode, so that a reload keeps the state. Give it when enabling too.",
        ]),
        Opt::new("min_available", Str, &[
            "Refuse, changing nothing, if a backend would be left with fewer servers that take traffic. A count, or \
             a percentage of the backend's active servers, rounded up.",
            "A server that gets no traffic may always be taken out. At V(0), taking out the last one is a warning.",
        ]).default("0"),
        flag("wait", &[
            "With O(state=enabled), keep traffic away until new health checks have passed, and wait for that.",
            "With O(drain), fail at the deadline instead of going on. The state is read back in any case.",
        ]),
        flag("wait_connections", &[
            "With O(state=disabled) or O(state=drain), wait until the server has no sessions and no queue.",
            "At the deadline O(shutdown_sessions) cuts what is left. Without it the task fails, and leaves the \
             server out of rotation and the sessions alone. A server that does not exist is an error.",
        ]),
        Opt::new("wait_retries", Int, &[
            "A wait lasts at most O(wait_retries) times O(wait_interval) seconds, and ends as soon as it can.",
        ]).default("25").range(0, 10_000_000),
        Opt::new("wait_interval", Float, &[
            "Seconds. Only the product with O(wait_retries) counts.",
        ]).default("5").range(0, 1_000_000),
        flag("drain", &[
            "Wait for the sessions as O(wait_connections) does. With neither that nor O(wait), the deadline is a \
             warning and the task goes on. Ignored with O(state=enabled).",
        ]),
        flag("shutdown_sessions", &[
            "Cut the server's sessions and see that they are gone: at the deadline with O(wait_connections) or \
             O(drain), and otherwise at once. Ignored with O(state=enabled).",
        ]),
        flag("fail_on_not_found", &[
            "Fail instead of warning when a host is found nowhere, or a named backend has none of the hosts.",
        ]),
        flag("health", &["Switch the health check off with O(state=disabled), and on with O(state=enabled)."]),
        flag("agent", &[
            "Switch the agent check off while the server is out, and on with O(state=enabled). An agent that \
             answers C(ready) otherwise puts the server back.",
        ]),
    ],
    notes: &[
        "While it waits for sessions, a server is in DRAIN, because C(on-marked-down shutdown-sessions) makes MAINT \
         cut them. It enters MAINT when it is empty, or when only sticky clients that came later are left.",
        "Traffic never counts as a change. The state, the weight, the check switches and sessions cut do.",
    ],
    makes_changes: true,
    examples: include_str!("examples.yml"),
    returns: &[
        Returned::dicts("servers", "One entry for each backend and server.", &[
            Returned::new("backend", Str, "The backend's name."),
            Returned::new("host", Str, "The server's name."),
            Returned::dict("before", "The server as it was found.", SIDE),
            Returned::dict("after", "The server as it was left. In check mode, a prediction.", SIDE),
            Returned::new("waited", Float, "Seconds until the wait for it ended."),
            Returned::new("sessions_left", Int, "Sessions and queued requests. Null if an unseen process may hold some."),
            Returned::new("sessions_cut", Int, "Sessions that were cut."),
        ]),
        Returned::new("drained", Bool, "Whether the task waited or cut, and is sure that no session is left."),
        Returned::new("reloaded", Bool, "Whether HAProxy reloaded during the task."),
        Returned::new("socket", Str, "The socket that was used; the first of several."),
        Returned::new("command", List(&Str), "The commands that changed something."),
        Returned::new("output", List(&Str), "HAProxy's reply to each, which is empty when it works."),
        Returned::dicts("state_before", "Each server before the task. Null when none was found.", SUMMARY),
        Returned::dicts("state_after", "Each server after the task. Null when none was found.", SUMMARY),
    ],
};

const SIDE: &[Returned] = &[
    Returned::new("admin_state", Str, "V(ready), V(drain) or V(maint), as set on this server."),
    Returned::new("weight", Int, "The weight as set, whatever slowstart makes of it."),
    Returned::new("health", Str, "The health check: V(enabled), V(disabled) or V(none)."),
    Returned::new("agent", Str, "The agent check: V(enabled), V(disabled) or V(none)."),
    Returned::new("status", Str, "The status in C(show stat)."),
];

const SUMMARY: &[Returned] = &[
    Returned::new("status", Str, "The status in C(show stat)."),
    Returned::new("weight", Str, "The effective weight."),
    Returned::new("scur", Str, "Current sessions."),
];
