//! A sampling policy in Rust, which prefers the clients that finish within a deadline. Run it with
//! `cargo run --example own_policy`.

use fedclock::rand::seq::SliceRandom;
use fedclock::{Client, ClientId, Config, Options, Request, Rng, Sampler};

struct InTime {
    clients: Vec<Client>,
    deadline_s: f64,
}

impl Sampler for InTime {
    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        let mut picked = request.available.to_vec();
        picked.shuffle(rng);
        picked.sort_by_key(|client| self.clients[client.index()].duration.seconds() > self.deadline_s);
        picked.truncate(request.count);
        picked
    }
}

fn main() -> fedclock::Result<()> {
    let deadline_s = 20.0;
    let config = Config::from_toml("data = { source = 'synthetic', synthetic.iid = true }")
        .set("rounds", 50)
        .policy(&format!("within-{deadline_s}s"), move |clients| InTime { clients: clients.to_vec(), deadline_s });
    println!("{}", fedclock::run(&config, Options::new())?);
    Ok(())
}
