use super::*;
use fedclock_base::Error;

const BASE: &str = "[data]\nsource = 'synthetic'\n";

fn parse(text: &str, sets: &[&str]) -> Result<Settings> {
    let sets: Vec<String> = sets.iter().map(|set| set.to_string()).collect();
    Config::stored_at(Path::new("/exp/a.toml"), text).with_changes(&sets).settings()
}

/// Every setting, with the defaults filled in.
fn written(text: &str, sets: &[&str]) -> Table {
    Table::try_from(parse(text, sets).unwrap()).unwrap()
}

fn assert_refused(text: &str, sets: &[&str], message: &str) {
    let Err(Error::Input(error)) = parse(text, sets) else { panic!("{text} {sets:?} was accepted") };
    assert!(error.contains(message), "wanted {message:?} in: {error}");
}

#[test]
fn faults_in_the_file_show_their_line_and_the_nearest_name() {
    let layers = "[model]\nlayers = [\n{ type = 'flatten' },\n";
    for (rest, message) in [
        (
            "[server]\noptimizer = 'yoig'",
            "a.toml: line 4: server.optimizer: unknown value \"yoig\"; did you mean \"yogi\"?",
        ),
        ("[server]\n\noptimiser = 'yogi'", "line 5: server.optimiser: unknown key; did you mean `optimizer`?"),
        ("[sampler]\npolicy = 'Oort'", "did you mean \"oort\"?"),
        ("[sampler]\npolicy = 3", "line 4: sampler.policy: must be a name in quotes"),
        ("[smapler]\nnoise = 1", "line 3: smapler: unknown key; did you mean `sampler`?"),
        ("[server]\ndivide_by = 'discounted'", "`divide_by` belongs under [round]"),
        ("rounds = 3", "`rounds` belongs under no table, at the top of the file"),
        ("[round]\novercommit = 0.5", "line 4: round.overcommit: must be from 1 to 1000, but is 0.5\n  4 | overcommit"),
        ("[round]\nparticipants = -1", "line 4: round.participants: must be a whole number"),
        ("[client]\nlearning_rate = nan", "line 4: client.learning_rate: must be above 0"),
        ("[client]\nlearning_rate = '0.1'", "must be a number, but is the string \"0.1\""),
        ("[client]\nsteps = 1\nepochs = 1", "line 5: client.epochs: give `steps` or `epochs`"),
        ("[server.yogi]\nbeta2 = 1", "line 4: server.yogi.beta2"),
        ("[eval\n", "a.toml: TOML parse error at line 3"),
        (
            &format!("{layers}{{ type = 'liner' }}]"),
            "line 6: model.layers[1].type: unknown value \"liner\"; did you mean \"linear\"",
        ),
        (&format!("{layers}{{ type = 'relu', p = 1 }}]"), "line 6: model.layers[1]"),
        (
            &format!("{layers}{{ type = 'max_pool', sise = 1 }}]"),
            "line 6: model.layers[1].sise: unknown key; did you mean `size`",
        ),
        (&format!("{layers}{{ type = 'dropout', p = 1 }}]"), "line 6: model.layers[1].p: must be"),
    ] {
        assert_refused(&format!("{BASE}{rest}"), &[], message);
    }
    assert_refused("", &[], "a.toml: data.source: is missing");
}

#[test]
fn faults_in_a_set_name_it() {
    for (set, message) in [
        ("rounds", "--set rounds: write it as KEY=VALUE"),
        ("a..b=1", "--set a..b=1: the key must be"),
        ("smapler.noise=1", "--set smapler.noise=1: smapler: unknown key; did you mean `sampler`"),
        ("data.clients=0", "--set data.clients=0: data.clients: must be from 1"),
        ("data.source.x=1", "`source` is not a table"),
        ("eval={ every = 0 }", "--set eval={ every = 0 }: eval.every"),
    ] {
        assert_refused(BASE, &[set], message);
    }
}

#[test]
fn a_set_is_toml_or_a_bare_string_and_replaces_its_alternative() {
    let sets =
        ["name=2024", "sampler.policy=oort", "client.epochs=2", "client.decay={ every = 3 }", "seed=4", "seed = 5"];
    let expected =
        format!("name = '2024'\nseed = 5\nsampler.policy = 'oort'\n{BASE}[client]\nepochs = 2\ndecay.every = 3");
    assert_eq!(written(&format!("{BASE}[client]\nsteps = 9"), &sets), written(&expected, &[]));
}

#[test]
fn paths_start_at_the_file_or_at_the_working_directory() {
    let text = format!("{BASE}[profiles]\ncapacity = 'c.csv'\navailability = 'generated'");
    let settings = written(&text, &["model.init=w.safetensors"]);
    assert_eq!(settings["profiles"]["capacity"].as_str(), Some("/exp/c.csv"));
    assert_eq!(settings["profiles"]["availability"].as_str(), Some("generated"));
    assert_eq!(settings["model"]["init"].as_str(), std::env::current_dir().unwrap().join("w.safetensors").to_str());
}

#[test]
fn attached_files_are_recorded_relative_to_the_run() {
    let text = format!("attach = 'own'\n{BASE}[profiles]\ncapacity = 'own/c.csv'\navailability = 'own.csv'");
    let settings = parse(&text, &["model.python=attached/net.py:build"]).unwrap();
    let paths = |settings: Settings| {
        let table = Table::try_from(settings).unwrap();
        ["attach", "profiles.capacity", "profiles.availability", "model.python"]
            .map(|key| fedclock_aggregator::setting(&table, key).unwrap().as_str().unwrap().to_owned())
    };
    let in_run = ["/run/attached", "/run/attached/c.csv", "/exp/own.csv", "/run/attached/net.py:build"];
    assert_eq!(paths(settings.recorded()), ["attached", "attached/c.csv", "/exp/own.csv", "attached/net.py:build"]);
    assert_eq!(paths(settings.for_run_in(Path::new("/run")).unwrap()), in_run);
    let recorded = settings.experiment().unwrap().config_text;
    assert_eq!(paths(Config::stored_at(Path::new("/run/config.toml"), &recorded).settings().unwrap()), in_run);
    assert_eq!(paths(settings), ["/exp/own", "/exp/own/c.csv", "/exp/own.csv", "/exp/own/net.py:build"]);
}

#[test]
fn the_recorded_config_holds_the_defaults_and_loads_as_the_same_config() {
    let layers = "[model]\nlayers = [{ type = 'avg_pool', size = 2 }, { type = 'relu' }, { type = 'dropout' }]";
    let config = parse(&format!("{BASE}{layers}"), &[]).unwrap();
    let text = config.experiment().unwrap().config_text;
    for line in ["name = \"a\"", "steps = 5", "overcommit = 1.3", "cut_off = 0.7", "[server.yogi-oort]", "p = 0.5"] {
        assert!(text.lines().any(|own| own == line), "{line} is not in\n{text}");
    }
    let again = Config::stored_at(Path::new("elsewhere/config.toml"), &text).settings().unwrap();
    assert_eq!(Table::try_from(again), Table::try_from(config));
}

#[test]
fn no_shipped_config_has_a_setting_without_effect() {
    let mut checked = 0;
    for folder in ["configs", "configs/studies", "examples/python", "src/bin/fedclock"] {
        let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
        for path in entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("toml".as_ref()))
        {
            let (_, choices) = Config::load(&path).unwrap().settings_and_choices().unwrap();
            assert_eq!(choices.keys().find_map(|key| choices.unused.warning(key)), None, "{}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 10);
}
