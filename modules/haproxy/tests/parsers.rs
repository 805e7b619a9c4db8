use proptest::prelude::*;
use proptest::sample::Index;
use sluice_haproxy::reply::{self, Framer};
use sluice_haproxy::{Address, Name};

const STAT_HEADER: &str = "# pxname,svname,qcur,scur,stot,status,weight,bck,iid,sid,tracked,type,check_status,check_code,\
     agent_status,last_chk,check_desc,\n";
const SAMPLES: [&str; 4] = [
    "Name: HAProxy\nVersion: 3.0.1\nPid: 7\nUptime_sec: 1\nCurrConns: 0\nStopping: 0\n",
    "1\n# be_name srv_name srv_addr srv_op_state srv_admin_state srv_uweight srv_iweight srv_check_state \
     srv_agent_state srv_port srv_fqdn\nwww web1 ::1 2 8 10 10 6 0 80 -\n",
    "0x7f65a2adc000: proto=tcpv4 fe=fe be=www srv=web1 age=1m2s calls=2\n",
    "#<PID> <type>\n5 master 0\n# workers\n7 worker\n# old workers\n6 worker\n",
];

fn stat_table(sessions: u64, detail: &[u8]) -> Vec<u8> {
    let quoted = detail.iter().flat_map(|byte| if *byte == b'"' { vec![b'"'; 2] } else { vec![*byte] });
    let start = format!("{STAT_HEADER}www,web1,0,{sessions},9,UP 1/3,10,0,2,1,a/b,2,* L7OK,200,,\"");
    start.bytes().chain(quoted).chain(*b"\",passed,\n").collect()
}

#[test]
fn a_listed_map_tells_its_version_where_haproxy_has_versions() {
    let list = "# id (file) description\n\
        0 (/a.map) pattern loaded from file '/a.map' used by map. curr_ver=3 next_ver=4 entry_cnt=1\n\
        1 (/b.map) pattern loaded from file '/b.map' used by map\n";
    let files = reply::pattern_files(list.as_bytes()).unwrap();
    let found = Vec::from_iter(files.iter().map(|file| (&*file.name, file.version, file.has_prepared)));
    assert_eq!(found, [("/a.map", Some(3), true), ("/b.map", None, false)]);
}

/// How many of the parsers take this reply for their own.
fn takers(bytes: &[u8]) -> usize {
    let taken = [
        reply::stat(bytes).is_ok(),
        reply::state(bytes).is_ok(),
        reply::info(bytes).is_ok(),
        reply::workers(bytes).is_ok(),
        reply::sessions(bytes).is_ok(),
    ];
    taken.into_iter().filter(|taken| *taken).count()
}

#[test]
fn each_reply_has_one_parser() {
    assert_eq!(SAMPLES.map(|sample| takers(sample.as_bytes())), [1; 4]);
    assert_eq!(takers(b"Permission denied\n"), 0);
}

proptest! {
    #![proptest_config(sluice_sys::testing::seeded())]

    #[test]
    fn a_checks_text_cannot_shift_the_columns(sessions: u64, detail: Vec<u8>) {
        let rows = reply::stat(&stat_table(sessions, &detail)).unwrap();
        prop_assert_eq!(rows.len(), 1);
        prop_assert_eq!(rows[0].sessions, sessions);
        prop_assert!(rows[0].check_passed() && rows[0].in_transition() && rows[0].check_detail.starts_with("passed"));
    }

    #[test]
    fn a_checks_text_cannot_end_the_reply(detail in "[a\n\",]{0,8}", size in 1..20_usize) {
        let table = stat_table(1, detail.as_bytes());
        let mut framer = Framer::default();
        [&table[..], b"\nan odd \" quote\n\n"].concat().chunks(size).for_each(|chunk| framer.feed(chunk, 2));
        prop_assert_eq!(framer.replies, [table, b"an odd \" quote\n".to_vec()]);
    }

    #[test]
    fn a_table_in_parts_has_each_row_once(details in prop::collection::vec("[a\n\",]{0,8}", 0..9), part in 1..600_usize, size in 1..900_usize) {
        let rows = (0..).zip(&details).flat_map(|(sessions, it)| stat_table(sessions, it.as_bytes()).split_off(STAT_HEADER.len()));
        let table = Vec::from_iter(STAT_HEADER.bytes().chain(rows));
        let (mut framer, mut found) = (Framer::in_parts_of(part), Vec::new());
        for chunk in [&table[..], b"\n", &table, b"\n"].concat().chunks(size) {
            framer.feed(chunk, 2);
            for (number, part) in framer.take_parts() {
                found.extend(reply::stat(&part).unwrap().iter().map(|row| (number, row.sessions)));
            }
        }
        let expected = (0..2).flat_map(|number| (0..details.len() as u64).map(move |sessions| (number, sessions)));
        prop_assert_eq!(found, Vec::from_iter(expected));
    }

    #[test]
    fn a_damaged_reply_is_never_taken_for_another_kind(sample: Index, edits: Vec<(Index, u8)>, kept in 1..4_usize) {
        let mut samples: Vec<Vec<u8>> = SAMPLES.map(Vec::from).into();
        samples.push(stat_table(1, b"ok"));
        let mut bytes = sample.get(&samples).clone();
        edits.iter().take(kept).for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        prop_assert!(takers(&bytes) <= 1);
    }

    #[test]
    fn framing_does_not_depend_on_how_the_bytes_arrive(
        replies in prop::collection::vec("([a-z ]{1,9}\n){0,3}", 1..6),
        size in 1..20_usize,
    ) {
        let stream: Vec<u8> = replies.iter().flat_map(|reply| format!("{reply}\n").into_bytes()).collect();
        let (last, most) = stream.split_last().unwrap();
        let mut framer = Framer::default();
        most.chunks(size).for_each(|chunk| framer.feed(chunk, replies.len()));
        prop_assert_eq!(framer.replies.len(), replies.len() - 1);
        framer.feed(&[*last], replies.len());
        prop_assert_eq!(framer.replies, replies.into_iter().map(String::into_bytes).collect::<Vec<_>>());
    }

    #[test]
    fn a_name_cannot_change_a_command(text in "[a-z;/\\\\#@< \n\t.é-]{0,4}") {
        let harmless = !text.is_empty() && text.chars().all(|c| c.is_ascii_lowercase() || ".-".contains(c));
        prop_assert_eq!(Name::try_from(text).is_ok(), harmless);
    }

    #[test]
    fn a_tcp_address_reads_back_as_it_prints(ip: std::net::IpAddr, port in 1..=u16::MAX) {
        let address = Address::Tcp { host: ip.to_string(), port };
        prop_assert_eq!(Address::try_from(address.to_string()), Ok(address));
    }
}
