//! Takes one request to the API server and its answer back, or does not.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::request::Parts;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::{Call, Fault, Shared};

/// An error breaks the connection.
type Answer = Result<Response<Body>, &'static str>;

/// Longer than any watch.
const DEADLINE: Duration = Duration::from_secs(3600);

pub(super) async fn answer(shared: Arc<Shared>, request: Request<Incoming>) -> Answer {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(|_| "the sender went away")?.to_bytes();
    let mut call = Call::parse(&head, &body);
    let fault = {
        let mut rule = shared.rule.lock();
        if shared.line.borrow().is_cut {
            return Err("the line is cut");
        }
        let fault = rule(&mut call);
        if matches!(fault, Fault::CutBefore | Fault::CutAfter) {
            shared.line.send_modify(|line| line.is_cut = true);
        }
        fault
    };
    // A task of its own, since a request on the wire outlives its sender.
    tokio::spawn(async move {
        let body = std::mem::take(&mut call.body);
        match &fault {
            Fault::Delay(delay) => tokio::time::sleep(*delay).await,
            Fault::Hold(gate) => gate.cancelled().await,
            _ => {}
        }
        let answer = match fault {
            Fault::Refuse(code) => Ok(response(code, status(code, "Injected").to_string().into())),
            Fault::CutBefore => Err("the line is cut"),
            _ => forward(&shared, head, body, &mut call).await,
        };
        shared.calls.lock().push(call.clone());
        if matches!(fault, Fault::CutBefore | Fault::CutAfter) {
            shared.line.send_modify(|line| line.cut_by = Some(call));
        }
        let is_lost = matches!(fault, Fault::LoseReply) || shared.line.borrow().is_cut;
        if is_lost { Err("the reply is lost on purpose") } else { answer }
    })
    .await
    .map_err(|_| "the proxy has stopped")?
}

async fn forward(shared: &Arc<Shared>, head: Parts, body: Value, call: &mut Call) -> Answer {
    let url = format!("{}{}", shared.upstream, head.uri.path_and_query().unwrap());
    let mut request = shared.client.request(head.method, url).timeout(DEADLINE);
    for (name, value) in head.headers.iter().filter(|(name, _)| [ACCEPT, AUTHORIZATION, CONTENT_TYPE].contains(name)) {
        request = request.header(name, value);
    }
    if !body.is_null() {
        request = request.body(body.to_string());
    }
    let answer = request.send().await.map_err(|_| "the API server is away")?;
    call.status = answer.status().as_u16();
    let body = match call.verb {
        "watch" if call.status == 200 => relay_watch(shared, call.resource.clone(), answer),
        _ => answer.bytes().await.map_err(|_| "the API server went away")?.into(),
    };
    Ok(response(call.status, body))
}

/// Passes on whole lines only, so that an error of ours can follow any of them.
fn relay_watch(shared: &Shared, resource: String, answer: reqwest::Response) -> Body {
    let line = shared.line.subscribe();
    let expiries = line.borrow().expiries;
    Body::from_stream(futures::stream::unfold(Some((answer, Vec::new())), move |state| {
        let (mut line, resource) = (line.clone(), resource.clone());
        async move {
            let (mut answer, mut pending) = state?;
            loop {
                let now = line.borrow_and_update().clone();
                if now.is_cut {
                    return Some((Err("the line is cut"), None));
                }
                if now.expiries != expiries {
                    let gone = json!({"type": "ERROR", "object": status(410, "Expired")});
                    return Some((Ok(Bytes::from(format!("{gone}\n"))), None));
                }
                let flows = !now.stalled.contains(&resource);
                if flows && let Some(end) = pending.iter().rposition(|byte| *byte == b'\n') {
                    let lines: Bytes = pending.drain(..=end).collect();
                    return Some((Ok(lines), Some((answer, pending))));
                }
                tokio::select! {
                    changed = line.changed() => changed.ok()?,
                    chunk = answer.chunk(), if flows => match chunk {
                        Ok(chunk) => pending.extend_from_slice(&chunk?),
                        Err(_) => return Some((Err("the API server went away"), None)),
                    },
                }
            }
        }
    }))
}

fn status(code: u16, reason: &str) -> Value {
    let message = format!("the proxy answers {code}");
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}

fn response(code: u16, body: Body) -> Response<Body> {
    Response::builder().status(code).header(CONTENT_TYPE, "application/json").body(body).unwrap()
}
