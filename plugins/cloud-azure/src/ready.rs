//! The report without which Azure takes a new machine for dead, and reboots it.

use bootwright_cloud::Metadata;
use bootwright_sdk::http::{Request, Response};
use bootwright_sdk::prelude::*;

const WIRE_SERVER: &str = "http://168.63.129.16";

pub fn grants(endpoint: Option<&str>) -> Grants {
    Metadata::new(endpoint, &[WIRE_SERVER]).grant(Grants::default(), "GET,POST", &["/machine"])
}

pub fn report(endpoint: Option<&str>) -> Result<()> {
    if step::is_dry_run() {
        step::info("a dry run does not report ready to Azure");
        return Ok(());
    }
    let server = Metadata::new(endpoint, &[WIRE_SERVER]);
    wait::retry("the wire server", || send_report(&server).context("cannot report ready to Azure"))?;
    step::info("reported ready to Azure");
    Ok(())
}

/// One attempt. A report is rejected once the goal state has changed, so each attempt fetches it again.
fn send_report(server: &Metadata) -> Result<()> {
    let request =
        |method, part| Request::new(method, format!("/machine?comp={part}")).header("x-ms-version", "2012-11-30");
    let goal_state = send_request(server, &request("GET", "goalstate"))?.text();
    let report = request("POST", "health")
        .header("x-ms-agent-name", "bootwright")
        .header("content-type", "text/xml;charset=utf-8")
        .body(health(&goal_state)?);
    send_request(server, &report).map(drop)
}

/// Every error status is transient: the wire server also returns 4xx while the machine is being provisioned.
fn send_request(server: &Metadata, request: &Request) -> Result<Response> {
    let response = server.send(request)?;
    Metadata::success(request, Ok(response)).map_err(|error| Error::transient(error.message))
}

fn health(goal: &str) -> Result<String> {
    // Still escaped, as it goes back into XML.
    let element = |name: &str| {
        let content = goal.split_once(&format!("<{name}>")).and_then(|(_, rest)| rest.split_once('<'));
        content.map(|(text, _)| text.trim()).ok_or_else(|| Error::failed(format!("the goal state has no {name}")))
    };
    Ok(format!(
        "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n\
         <Health><GoalStateIncarnation>{}</GoalStateIncarnation><Container><ContainerId>{}</ContainerId>\
         <RoleInstanceList><Role><InstanceId>{}</InstanceId><Health><State>Ready</State></Health></Role>\
         </RoleInstanceList></Container></Health>",
        element("Incarnation")?,
        element("ContainerId")?,
        element("InstanceId")?
    ))
}
