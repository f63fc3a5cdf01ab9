//! Opens the connection to an aggregator. Each side proves to the other that it knows the run's token.

use fedclock_base::Error;
use fedclock_protocol::{
    Hello, Receiver, SLOT_VARIABLE, Sender, Side, ToAggregator, ToLearner, Token, VERSION, encode, nonce, split,
};
use std::io;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// How long an aggregator may take over the handshake. It may be busy reading its profiles.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(120);

pub(crate) struct Connection {
    pub(crate) sender: Sender<TcpStream>,
    pub(crate) receiver: Receiver<TcpStream>,
}

/// Why a connection could not be made, or ended before its run did.
pub(crate) enum Parting {
    /// The network failed or the aggregator is not there, so trying again may help.
    Lost(io::Error),
    /// Trying again would not help.
    Final(Error),
}

impl From<io::Error> for Parting {
    fn from(cause: io::Error) -> Self {
        Self::Lost(cause)
    }
}

/// Connects to the aggregator at `address`. It must prove itself too, because its settings can name code to run.
pub(crate) async fn join(address: &str, token: &Token) -> Result<Connection, Parting> {
    let handshake = async {
        let mut connection = connect(address).await?;
        if exchange_proofs(&mut connection, token).await? {
            return Ok(connection);
        }
        Err(Parting::Final(Error::Input(format!("the aggregator at {address} did not prove that it knows the token"))))
    };
    timeout(HANDSHAKE_LIMIT, handshake).await.map_err(io::Error::from)?
}

async fn connect(address: &str) -> Result<Connection, Parting> {
    let stream = TcpStream::connect(address).await.map_err(|cause| {
        if cause.kind() == io::ErrorKind::InvalidInput {
            Parting::Final(Error::Input(format!("cannot connect to {address:?}: {cause}; give HOST:PORT")))
        } else {
            Parting::Lost(cause)
        }
    })?;
    stream.set_nodelay(true)?;
    let (sender, receiver) = split(stream);
    Ok(Connection { sender, receiver })
}

/// Each side sends a random nonce, and the other answers with a proof that takes the token to make. Returns whether
/// the aggregator followed these steps and gave the right proof.
async fn exchange_proofs(connection: &mut Connection, token: &Token) -> Result<bool, Parting> {
    let Connection { sender, receiver } = connection;
    let own_nonce = nonce().map_err(Parting::Final)?;
    let hello = Hello {
        protocol: VERSION,
        host: sysinfo::System::host_name().unwrap_or_default(),
        pid: std::process::id(),
        slot: std::env::var(SLOT_VARIABLE).ok().and_then(|slot| slot.parse().ok()),
        nonce: own_nonce.clone(),
    };
    sender.send(&encode(&ToAggregator::Hello(hello))).await?;
    let ToLearner::Challenge { nonce: their_nonce } = listen(receiver).await? else { return Ok(false) };
    sender.send(&encode(&ToAggregator::Proof { proof: token.prove(Side::Learner, &their_nonce) })).await?;
    let ToLearner::Welcome { proof } = listen(receiver).await? else { return Ok(false) };
    Ok(token.accepts(Side::Aggregator, &own_nonce, &proof))
}

/// Waits for the aggregator's next message. If that is a refusal, it becomes an error.
pub(crate) async fn listen(receiver: &mut Receiver<TcpStream>) -> Result<ToLearner, Parting> {
    match receiver.receive().await? {
        ToLearner::Refused { reason } => {
            let reason = reason.replace(char::is_control, " ");
            Err(Parting::Final(Error::Input(format!("the aggregator refused: {reason}"))))
        }
        message => Ok(message),
    }
}
