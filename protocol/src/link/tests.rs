//! Handshakes over loopback. Each side is told whether to behave as if the other were on another machine.

use super::door::greet;
use super::join::{exchange_proofs, open};
use super::*;
use crate::{ToAggregator, ToLearner, Token, VERSION};
use tokio::net::TcpListener;

async fn sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let connecting = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (connecting, listener.accept().await.unwrap().0)
}

async fn learner(stream: TcpStream, must_encrypt: bool, token: &str) -> Result<Link, Parting> {
    let mut link = open(stream, must_encrypt, Role::Aggregator).await?;
    exchange_proofs(&mut link, &Token::new(token).unwrap(), Role::Learner, Role::Aggregator).await?;
    Ok(link)
}

async fn aggregator(stream: TcpStream, must_encrypt: bool) -> Option<Guest> {
    greet(stream, must_encrypt, &Token::new("secret").unwrap(), Role::Aggregator).await.ok()?
}

fn refusal(outcome: Result<Link, Parting>) -> String {
    let Err(Parting::Final(error)) = outcome else { panic!("it was not refused for good") };
    error.to_string()
}

#[test]
fn only_loopback_may_go_without_encryption() {
    for (address, is_far) in [
        ("127.0.0.1:1", false),
        ("127.8.0.1:1", false),
        ("[::1]:1", false),
        ("[::ffff:127.0.0.1]:1", false),
        ("10.0.0.2:1", true),
        ("[::ffff:10.0.0.2]:1", true),
        ("[fe80::1]:1", true),
    ] {
        assert_eq!(leaves_loopback(address.parse().unwrap()), is_far, "{address}");
    }
}

#[tokio::test]
async fn a_link_is_encrypted_if_either_side_wants_it_and_a_wrong_token_is_named() {
    for (learner_must, aggregator_must) in [(false, false), (true, false), (false, true), (true, true)] {
        let (near, far) = sockets().await;
        let (link, guest) = tokio::join!(learner(near, learner_must, "secret"), aggregator(far, aggregator_must));
        let (mut link, mut guest) = (link.unwrap(), guest.unwrap());
        assert_eq!([link.is_encrypted(), guest.link.is_encrypted()], [learner_must || aggregator_must; 2]);
        guest.link.sender.send(&encode(&ToLearner::Stop)).await.unwrap();
        assert_eq!(link.receiver.receive::<ToLearner>().await.unwrap(), ToLearner::Stop);

        let (near, far) = sockets().await;
        let (link, guest) = tokio::join!(learner(near, learner_must, "guess"), aggregator(far, aggregator_must));
        assert!(guest.is_none() && refusal(link).contains("the token is wrong"));
    }
}

#[tokio::test]
async fn neither_side_falls_back_to_plain_text() {
    let (near, mut far) = sockets().await;
    Opening::Agreed { encrypts: false }.write(&mut far).await.unwrap();
    assert!(refusal(learner(near, true, "secret").await).contains("declined to encrypt"));

    let (mut near, far) = sockets().await;
    let goes_on_in_plain_text = async {
        Opening::Hello { protocol: VERSION, encrypts: false }.write(&mut near).await?;
        Opening::read(&mut near).await?;
        let token = Token::new("secret").unwrap();
        exchange_proofs(&mut Link::plain(near)?, &token, Role::Learner, Role::Aggregator).await
    };
    let (outcome, guest) = tokio::join!(goes_on_in_plain_text, aggregator(far, true));
    assert!(outcome.is_err() && guest.is_none());
}

#[tokio::test]
async fn proofs_are_worthless_to_a_relay_that_holds_a_session_with_each_side() {
    for encrypts_towards_the_learner in [true, false] {
        let (of_learner, mut from_learner) = sockets().await;
        let (to_aggregator, of_aggregator) = sockets().await;
        let relay = async {
            Opening::read(&mut from_learner).await.unwrap();
            Opening::Agreed { encrypts: encrypts_towards_the_learner }.write(&mut from_learner).await.unwrap();
            let mut down = match encrypts_towards_the_learner {
                true => Link::encrypted(tls::accept(from_learner).await.unwrap()).unwrap(),
                false => Link::plain(from_learner).unwrap(),
            };
            let mut up = open(to_aggregator, true, Role::Aggregator).await.unwrap();
            for _ in 0..2 {
                up.sender.send(&encode(&down.receiver.receive::<ToAggregator>().await.unwrap())).await.unwrap();
                down.sender.send(&encode(&up.receiver.receive::<ToLearner>().await.unwrap())).await.unwrap();
            }
        };
        let (link, guest, ()) =
            tokio::join!(learner(of_learner, false, "secret"), aggregator(of_aggregator, true), relay);
        assert!(guest.is_none() && refusal(link).contains("intercepting the link"));
    }
}
