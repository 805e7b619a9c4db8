use sluice_protocol::{Opt, Returned, Spec, Type};

const NAMES: Type = Type::List(&Type::Str);

const BALANCER: &[Opt] = &[
    Opt::new("type", Type::Str, &["The kind of balancer."]).default("haproxy").choices(&["haproxy", "ipvs"]),
    Opt::new("socket", NAMES, &["As in M(sluice.lb.haproxy)."]),
    Opt::new("master_socket", NAMES, &["As in M(sluice.lb.haproxy)."]),
    Opt::new("state_file", Type::Path, &["As in M(sluice.lb.haproxy)."]),
    Opt::new("agent", Type::Bool, &["As in M(sluice.lb.haproxy)."]).default("false"),
    Opt::new(
        "record_dir",
        Type::Path,
        &[
            "The record's folder. By default C(/var/lib/sluice.lb) for root, and C(~/.local/state/sluice.lb) for \
           other users.",
        ],
    ),
];

const SERVER: &[Opt] = &[
    Opt::new("host", Type::Str, &["The host's name in the inventory."]).required(),
    Opt::new("server", Type::Str, &["Its name in HAProxy, or its address in IPVS, with or without a port."])
        .required(),
    Opt::new("backend", NAMES, &["HAProxy's backends. By default, all that have the server."]),
    Opt::new("service_address", NAMES, &["IPVS's services. By default, all that have the server."]),
    Opt::new("protocol", Type::Str, &["Only IPVS's services of this protocol."])
        .choices(&["tcp", "udp", "sctp", "fwmark"]),
    Opt::new("probe", Type::Bool, &["Whether to probe a server that the balancer does not check itself."])
        .default("true"),
    Opt::new("probe_port", Type::Int, &["The TCP port to probe. By default, the server's."]).range(1, 65535),
    Opt::new(
        "probe_path",
        Type::Str,
        &["Makes the probe an HTTP GET of this path, which must give 2xx or 3xx."],
    ),
];

const OPTIONS: &[Opt] = &[
    Opt::new(
        "step",
        Type::Str,
        &[
            "V(check) only sees that the servers can be taken out. V(stop) also records them and stops new \
             traffic. V(drain) also waits for their connections. V(undo) reverses what one O(run) did.",
            "V(start) lets HAProxy begin to check the recorded servers. V(restore) also waits until they are \
             healthy, restores them and forgets them. V(hold) takes servers out without waiting.",
        ],
    )
    .required()
    .choices(&["check", "stop", "drain", "undo", "start", "restore", "hold"]),
    Opt::new("balancer", Type::Dict(BALANCER), &["The balancer on this machine."]).required(),
    Opt::new("servers", Type::List(&Type::Dict(SERVER)), &["The hosts to act on."]).required(),
    Opt::new("run", Type::Str, &["Tells this taking out from earlier ones."]).default("none"),
    Opt::new("timeout", Type::Int, &["Seconds to wait for connections to end, or for health."])
        .default("120")
        .range(0, 31_536_000),
    Opt::new("shutdown_sessions", Type::Bool, &["Go on when connections remain; HAProxy cuts them."])
        .default("false"),
    Opt::new("min_available", Type::Str, &["As in M(sluice.lb.haproxy)."]).default("1"),
    Opt::new("unhealthy", NAMES, &["Hosts that failed on another balancer, and are not to be restored."]),
];

pub const SPEC: Spec = Spec {
    name: "rolling_step",
    summary: "One step of a rollout, on one balancer",
    doc: &[
        "The roles C(sluice.lb.take_out) and C(sluice.lb.put_back) are made of this module. Use them instead: \
         its options may change in any release.",
        "It keeps a record on the balancer of the servers that it took out, and restores only those.",
    ],
    options: OPTIONS,
    notes: &[],
    makes_changes: true,
    examples: "
- name: See that web1 can be taken out
  sluice.lb.rolling_step:
    step: check
    balancer:
      type: haproxy
    servers:
      - host: web1.example.org
        server: web1
  delegate_to: lb1
",
    returns: &[
        Returned::new("unhealthy", NAMES, "O(unhealthy), and the hosts that did not become healthy here.")
            .when("always"),
        Returned::new("others_are_back", Type::Bool, "True: all hosts but the unhealthy ones are restored.")
            .when("O(step=restore) came to its end"),
    ],
};
