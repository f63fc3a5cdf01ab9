use crate::{Sandbox, repository, shared};
use serde_json::{Value, json};

const CAPACITY: &str = "client,computation,communication\n1,40.0,8000.0\n2,150.5,1500.0\n10,20.0,2209.616\n";

fn summary(sandbox: &Sandbox, file: &str) -> Value {
    serde_json::from_str(&sandbox.ok(&format!("profiles {file} --json"))).unwrap()
}

/// The CSV that `content` converts to.
fn converted(sandbox: &Sandbox, content: impl AsRef<[u8]>) -> String {
    sandbox.write("trace", content);
    sandbox.ok("profiles trace --out converted.csv");
    String::from_utf8(sandbox.read("converted.csv")).unwrap()
}

fn pickled(value: &Value) -> Vec<u8> {
    serde_pickle::to_vec(value, Default::default()).unwrap()
}

#[test]
fn every_form_of_capacity_gives_the_same_devices() {
    let sandbox = Sandbox::new();
    for form in [
        json!({
            "1": { "computation": 40, "communication": 8000, "model": ["ignored"] },
            "2": { "computation": 150.5, "communication": 1500, "dl_kbps": 1, "ul_kbps": 1 },
            "10": { "Computation": "20", "Communication": 2209.616 },
        }),
        json!({ "10": [20, 2209.616], "1": [40, 8000], "2": [150.5, 1500] }),
        json!([
            { "client_id": 2, "computation": 150.5, "dl_kbps": 1500, "ul_kbps": 1500 },
            { "client_id": 10, "computation": 20, "communication": 2209.616 },
            { "client_id": 1, "computation": 40, "communication": 8000 },
        ]),
    ] {
        assert_eq!(converted(&sandbox, form.to_string()), CAPACITY, "{form}");
        assert_eq!(converted(&sandbox, pickled(&form)), CAPACITY, "{form}");
    }
    let saved = "\u{feff}[draft] Fleet;;\r\n\r\nCommunication;ID;Computation\r\n2209,616;10;20\r\n;;\r\n8000;1;40\r\n1500;2;150,5\r\n";
    assert_eq!(converted(&sandbox, saved), CAPACITY);
    assert_eq!(converted(&sandbox, saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), CAPACITY);
    // 1/3000 + 1/1000 = 2/1500.
    let two_rates = "client,computation,communication,dl_kbps,ul_kbps\n2,5.0,1500.0,3000.0,1000.0\n";
    assert_eq!(converted(&sandbox, "client,computation,ul_kbps,dl_kbps\n2,5,1000,3000"), two_rates);
    assert_eq!(converted(&sandbox, two_rates), two_rates);
    assert_eq!(converted(&sandbox, CAPACITY.replace("\n10,", "\n1.000e+01,").replace("\n2,", "\n2.0E+00,")), CAPACITY);
    assert!(converted(&sandbox, "[[1, 2], [3, 4]]").ends_with("\n0,1.0,2.0\n1,3.0,4.0\n"));
}

/// The name and the content of each file of one group that `tests/fixtures/pandas/make.py` wrote.
fn from_pandas(group: &str) -> Vec<(String, Vec<u8>)> {
    let files = std::fs::read(repository("tests/fixtures/pandas/layouts.json")).unwrap();
    let files: Vec<Value> = serde_json::from_slice(&files).unwrap();
    let content = |file: &Value| match file["hex"].as_str() {
        Some(hex) => (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect(),
        None => file["text"].as_str().unwrap().into(),
    };
    let of_group = files.iter().filter(|file| file["group"] == group);
    let files: Vec<_> = of_group.map(|file| (file["name"].as_str().unwrap().into(), content(file))).collect();
    assert!(files.len() > 10);
    files
}

#[test]
fn every_layout_of_pandas_gives_the_same_devices() {
    let sandbox = Sandbox::new();
    let schedules = "client,start,end,period\n1,0,600,2400\n1,900.5,1200,2400\n10,5,7,60\n";
    for (group, expected) in [("capacities", CAPACITY), ("schedules", schedules)] {
        for (name, content) in from_pandas(group) {
            println!("{name}");
            assert_eq!(converted(&sandbox, content), expected, "{name}");
        }
    }
    assert!(converted(&sandbox, "computation,communication\n1,2\n3,4").ends_with("\n0,1.0,2.0\n1,3.0,4.0\n"));
    assert!(converted(&sandbox, r#"{"id": 7, "computation": 1, "communication": 2}"#).ends_with("\n7,1.0,2.0\n"));
}

#[test]
fn a_layout_of_pandas_that_cannot_be_read_is_named_with_the_way_round() {
    let sandbox = Sandbox::new();
    for (message, content) in from_pandas("refused") {
        sandbox.write("trace", content);
        sandbox.fails("profiles trace", 2, &message);
    }
}

#[test]
fn a_row_that_sums_up_is_no_device() {
    let sandbox = Sandbox::new();
    let warnings = || String::from_utf8(sandbox.command("profiles trace").output().unwrap().stderr).unwrap();
    for row in ["Total,210.5,11709.616", "TOTAL (3 devices):,,", "Grand Total,1,", "Average,70,3903", "Max,150.5,8000"]
    {
        assert_eq!(converted(&sandbox, format!("{CAPACITY}{row}")), CAPACITY, "{row}");
        assert!(warnings().contains("sum the table up, and are not devices"), "{row}");
    }
    let noted = "note,client,computation,communication\naverage,1,2,3\nSum,,2,3";
    assert!(converted(&sandbox, noted).ends_with("communication\n1,2.0,3.0\n"));
    let schedule = "client,start,end,period\n1,0,5,10\n";
    assert_eq!(converted(&sandbox, format!("{schedule}Total,0,5,10")), schedule);

    let people = "client,computation,communication\nAda,1.0,2.0\nMax,3.0,4.0\ntotal-7,5.0,6.0\n";
    assert_eq!(converted(&sandbox, people), people);
    assert_eq!(warnings(), "");
    sandbox.write("trace", format!("{CAPACITY}Gesamt,210.5,11709.616"));
    assert!(warnings().contains("the speeds of client Gesamt are the sums of all the others'"));
    sandbox.write("trace", format!("{schedule}Gesamt,0,5,10"));
    assert!(warnings().contains("\"Gesamt\" is read as a device, though other ids are numbers"));
}

#[test]
fn no_total_is_left_as_a_device_among_names() {
    let sandbox = Sandbox::new();
    let named = "client,computation,communication\npixel,1.0,2.0\n";
    assert_eq!(converted(&sandbox, format!("{named}TOTAL DEVICES,1,2")), named);
    sandbox.write("trace", ",computation,communication\ncount,4,4\nmean,2,3\nmax,5,6");
    sandbox.fails("profiles trace", 2, "the file holds no device");
}

#[test]
fn a_dicts_keys_and_a_lists_positions_win_over_other_ids() {
    let sandbox = Sandbox::new();
    let expected = "client,computation,communication\n0,1.0,2.0\n1,5.0,6.0\n";
    let entries = |key: &str| {
        [
            json!({ key: 9, "computation": 1, "communication": 2 }),
            json!({ key: "Max", "computation": 5, "communication": 6 }),
        ]
    };
    let dicts = ["id", "client", "index"].map(entries).map(|[first, second]| json!({ "0": first, "1": second }));
    let lists = ["index", "Unnamed: 0"].map(|key| json!(entries(key)));
    for trace in dicts.iter().chain(&lists) {
        assert_eq!(converted(&sandbox, trace.to_string()), expected, "{trace}");
        assert_eq!(converted(&sandbox, pickled(trace)), expected, "{trace}");
        sandbox.fails("profiles trace", 0, "the entry of client 0 also holds the id 9, which is not used");
    }
    let two_ids = r#"[{"id": 7, "client": 8, "computation": 1, "communication": 2},
        {"id": 15, "index": "Total", "computation": 1, "communication": 2}]"#;
    assert!(converted(&sandbox, two_ids).ends_with("communication\n7,1.0,2.0\n"));
}

#[test]
fn row_numbers_never_replace_a_column_of_ids_in_silence() {
    let sandbox = Sandbox::new();
    for trace in [
        r#"[{"device": 7, "computation": 1, "communication": 2}]"#,
        r#"{"0": {"device": 7, "computation": 1, "communication": 2}}"#,
        r#"{"device": {"0": 7}, "computation": {"0": 1}, "communication": {"0": 2}}"#,
        r#"{"columns": ["device", "computation", "communication"], "index": [0], "data": [[7, 1, 2]]}"#,
    ] {
        sandbox.write("trace", trace);
        sandbox.fails("profiles trace", 0, "there is no column `client`, so the table's index gives the ids");
    }
    for exploded in [
        ",active,inactive,finish_time\n0,0,6,60\n1,9,12,60",
        r#"{"active": {"0": 0, "1": 9}, "inactive": {"0": 6, "1": 12}, "finish_time": {"0": 60, "1": 60}}"#,
    ] {
        sandbox.write("trace", exploded);
        sandbox.fails("profiles trace", 2, "each row is one interval, and the index only counts the rows");
    }
    let repeated = ",active,inactive,finish_time\n0,0,6,60\n0,9,12,60\n1,1,2,60";
    assert!(converted(&sandbox, repeated).ends_with("\n0,0,6,60\n0,9,12,60\n1,1,2,60\n"));
}

#[test]
fn an_entrys_other_keys_may_hold_anything() {
    let entry =
        |id| json!({ "computation": 1, "communication": 2, "id": id, "start": "May", "end": null, "index": [1] });
    let trace = json!({ "1": entry("b"), "2": entry("a") });
    assert!(converted(&Sandbox::new(), trace.to_string()).ends_with("\n1,1.0,2.0\n2,1.0,2.0\n"));
}

#[test]
fn percentiles_lie_between_the_nearest_values() {
    let sandbox = Sandbox::new();
    sandbox.write("devices", CAPACITY);
    let printed = summary(&sandbox, "devices");
    assert_eq!(printed["clients"], 3);
    assert_eq!(printed["computation"], json!({ "min": 20.0, "p10": 24.0, "p50": 40.0, "p90": 128.4, "max": 150.5 }));
    let text = sandbox.ok("profiles devices");
    assert!(text.starts_with("Capacity of 3 clients") && text.contains("2209.62"), "{text}");
}

#[test]
fn an_untidy_trace_is_read_as_fedscale_reads_it_and_converts_to_the_same_run() {
    let sandbox = Sandbox::new();
    let trace = json!({
        "1": { "active": [1200, 0, 600, 900], "inactive": [3000, 600, 800, 900], "finish_time": 2400 },
        "2": { "active": [], "inactive": [], "finish_time": 2400 },
        "=x": { "active": [100.25], "inactive": [2400], "finish_time": 2400 },
    });
    let expected = "client,start,end,period\n1,1200,2400,2400\n1,0,600,2400\n1,600,800,2400\n1,900,900,2400\n\
                    2,0,0,2400\n'=x,100.25,2400,2400\n";
    assert_eq!(converted(&sandbox, expected), expected);
    assert_eq!(converted(&sandbox, pickled(&trace)), expected);
    let warning = sandbox.command("profiles trace").output().unwrap().stderr;
    assert!(
        String::from_utf8(warning).unwrap().contains("are cut there, as in FedScale: 1 in all, the first of client 1")
    );
    let printed = summary(&sandbox, "trace");
    let online = [0, 2, 6, 9, 12].map(|hundreds| printed["online"][hundreds]["clients"].as_u64().unwrap());
    assert_eq!((&printed["intervals"], online), (&json!(5), [1, 2, 2, 1, 2]));
    assert_eq!(printed["share_online"]["p50"], 2000.0 / 2400.0);

    sandbox.write("devices", pickled(&json!({ "1": [0.1 + 0.2, 1e4 / 3.0], "2": [7, 900], "=x": [3, 5000] })));
    sandbox.ok("profiles devices --out devices.csv");
    sandbox.ok("run small.toml --out a --set profiles.capacity=devices --set profiles.availability=trace");
    sandbox.ok("run small.toml --out b --set profiles.capacity=devices.csv --set profiles.availability=converted.csv");
    sandbox.assert_same_bytes("a", "b");
    sandbox.fails("run small.toml --set profiles.capacity=trace", 2, "trace: the file holds availability");
}

#[test]
fn an_impossible_row_is_named() {
    let sandbox = Sandbox::new();
    let capacity = |rows| format!("client,computation,communication\n{rows}");
    let availability = |rows| format!("client,start,end,period\n{rows}");
    let trace = |entry| format!(r#"{{"7": {{"finish_time": 10, {entry}}}}}"#);
    for (content, message) in [
        (capacity("1,42,0"), "line 2: `communication` must be above 0"),
        (capacity("1,42,5\n2,-1,5"), "line 3: `computation` must be above 0"),
        (capacity("1,,5"), "line 2: `computation` is missing"),
        (capacity("1,42,5\n2,42,5\n01,42,5"), "line 4: client 1 is already on line 2"),
        (availability("1,5,2,10"), "line 2: the interval ends at 2"),
        (availability("1,0,2,0"), "line 2: `period` must be above 0"),
        (availability("1,5,12,10"), "line 2: the interval 5 to 12 is not within"),
        (availability("1,0,2,10\n2,0,1,5\n1,3,4,20"), "line 4: client 1 has period 20 here but 10 on line 2"),
        ("client,computation\n1,2".into(), "line 1: the header has no column `communication`"),
        ("a,b\n1,2".into(), "found no header"),
        (r#"{"1": [4, 5], "7": [0, 5]}"#.into(), "client 7: `computation` must be above 0"),
        (r#"{"7": {"computation": 4}}"#.into(), "client 7: `communication` is missing"),
        (r#"{"7": {"computation": 4, "dl_kbps": 5}}"#.into(), "client 7: `ul_kbps` is missing"),
        (r#"{"7": {"computation": null}}"#.into(), "client 7: `computation`: the value is missing"),
        (r#"{"7": [4, "fast"]}"#.into(), "client 7: `communication`: \"fast\" is not a plain number"),
        (r#"{"7": [4, 5, 6]}"#.into(), "client 7: the list has more than its two numbers"),
        (r#"{"7": [4, 5], "7": [4, 5]}"#.into(), "entry 2: client 7 is already in entry 1"),
        (r#"{"7": [4, 5"#.into(), "client 7: EOF while parsing"),
        ("{}".into(), "the file holds no device"),
        (trace(r#""active": [1, 5], "inactive": [2, 4]"#), "client 7: at index 1, the interval ends at 4"),
        (trace(r#""active": [1, 5], "inactive": [2]"#), "client 7: `active` has 2 times, but `inactive` has 1"),
    ] {
        sandbox.write("trace", content);
        sandbox.fails("profiles trace --out never.csv", 2, &format!("trace: {message}"));
    }
    sandbox.write("trace", "client;start;end;period\n1;0;600;86.400");
    sandbox.fails("profiles trace", 2, "\"86.400\" could have a decimal mark or a thousands separator");
    sandbox.write("trace", b"\x80\x02}K\x07G\x7f\xf8\0\0\0\0\0\0K\x05\x86s.");
    sandbox.fails("profiles trace", 2, "client 7: `computation`: NaN is not a finite number");
    sandbox.write("trace", b"\x80\x02cdatetime\ndate\n)R.");
    sandbox.fails("profiles trace", 2, "trace: byte 2: the pickle asks for `datetime.date`");
    assert!(!sandbox.path("never.csv").exists());
}

#[test]
fn an_enormous_row_is_refused_wherever_it_is() {
    let sandbox = Sandbox::new();
    let commas = ",".repeat(2_000_000);
    let wide_rows = format!("computation{}1\n", &commas[..200_000]).repeat(50);
    for (content, message) in [
        (commas.clone(), "line 1: the row has more than the limit of 2000000 cells"),
        (format!("{CAPACITY}{commas}"), "line 5: the row has more than the limit of 2000000 cells"),
        (wide_rows, "the table has a column for each device, and its 50 rows of 200001 cells are over the limit"),
    ] {
        sandbox.write("trace", content);
        sandbox.fails("profiles trace", 2, &format!("trace: {message}"));
    }
}

#[test]
fn a_conversion_never_replaces_its_source() {
    let sandbox = Sandbox::new();
    sandbox.write("devices.csv", "note,client,computation,communication\nmine,1,2,3\n");
    sandbox.fails("profiles devices.csv --out ./devices.csv", 2, "would overwrite");
    sandbox.fails("profiles devices.csv --out small.toml", 2, "end the name in .csv");
    assert!(sandbox.read("devices.csv").starts_with(b"note"));
}

#[test]
#[ignore = "needs the public files"]
fn shared_traces_give_their_right_answers() {
    let sandbox = Sandbox::new();
    let read = |name: &str| {
        let csv = converted(&sandbox, std::fs::read(shared(&format!("data/profiles/{name}"))).unwrap());
        (summary(&sandbox, "trace"), csv)
    };
    let (printed, all) = read("client_device_capacity");
    assert!(printed["clients"] == 3499 && printed["computation"]["p50"] == 42.0, "{printed}");
    assert!((printed["communication"]["p50"].as_f64().unwrap() - 6111.75).abs() < 0.005, "{printed}");
    assert!(all.lines().nth(1).unwrap().starts_with("1,153.0,2209.6159"));
    let (printed, first) = read("capacity_100.pkl");
    assert!(printed["clients"] == 100 && all.starts_with(&first));

    let (printed, _) = read("client_behave_trace");
    assert!(
        printed["clients"] == 100 && printed["intervals"] == 6306 && printed["online"][0]["clients"] == 44,
        "{printed}"
    );
    let [client, start, end] = ["client", "start", "end"].map(|name| sandbox.column("converted.csv", name));
    assert_eq!((0..6306).filter(|&row| start[row] == end[row]).count(), 10);
    assert_eq!((1..6306).filter(|&row| client[row] == client[row - 1] && start[row] == end[row - 1]).count(), 587);
    sandbox.ok("run small.toml --out a --set profiles.availability=trace");
    sandbox.ok("run small.toml --out b --set profiles.availability=converted.csv");
    sandbox.assert_same_bytes("a", "b");
}
