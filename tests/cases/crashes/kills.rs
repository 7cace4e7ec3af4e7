//! SIGKILL at seeded points: the next run makes the same machine as an unbroken one.

use std::sync::LazyLock;

use super::node::{Node, Picture, STATE};
use super::seeded_points;
use crate::support::{BOOTABLE, Lab, Need};

cases! {
    [Need::Root]:
        the_first_hundred_converge,
        the_second_hundred_converge;
    [Need::Root, BOOTABLE]:
        those_under_systemd_converge;
}

/// Steps overlap and a download comes in pieces, so the count varies a little from run to run.
const SLACK: usize = 5;

struct Unbroken {
    before: Picture,
    after: Picture,
    effects: usize,
}

impl Unbroken {
    fn on(node: &Node) -> Self {
        let (before, effects) = (node.files(), node.run_unbroken().len());
        let after = node.picture();
        node.run().unchanged();
        Self { before, after, effects }
    }

    /// Every fourth time, the run that recovers is killed too.
    fn survives(&self, node: &Node, point: usize) -> Option<String> {
        let mut place = node.kill_at(point, || ())?;
        node.assert_nothing_torn(&self.before, &self.after, &place);
        let status = node.lab.bootwright(&["status", "--state-dir", STATE]);
        if status.code == Some(0) {
            assert_eq!(node.picture(), self.after, "{place}: status says ok");
        }
        if point.is_multiple_of(4) {
            place.extend(node.kill_at((self.effects - point) / 2, || ()).map(|again| format!(", then {again}")));
        }
        node.assert_converges(&self.after, &place);
        Some(place)
    }
}

fn plain_node() -> Node {
    Node::new(Lab::isolated(), |_| ())
}

fn survive_every_other(first: usize) {
    static UNBROKEN: LazyLock<Unbroken> = LazyLock::new(|| Unbroken::on(&plain_node()));
    for point in seeded_points(200, UNBROKEN.effects - SLACK).into_iter().skip(first).step_by(2) {
        // A run that ended before its point was not killed, and does not count.
        let mut nodes = (0..=point).rev().map(|point| (plain_node(), point));
        let (node, place) =
            nodes.find_map(|(node, point)| UNBROKEN.survives(&node, point).map(|place| (node, place))).unwrap();
        node.assert_filesystem_is_sound(&place);
    }
}

fn the_first_hundred_converge() {
    survive_every_other(0);
}

fn the_second_hundred_converge() {
    survive_every_other(1);
}

/// Only the services differ there, so only they are undone and made again.
fn those_under_systemd_converge() {
    let node = Node::new(Lab::booted(), |_| ());
    node.run().ok();
    let undo = || {
        node.lab.sh(&format!(
            "systemctl disable --now store agent; rm -r /etc/systemd/system/{{store,agent}}.service /etc/bootwright {STATE}/v1/{{services,last-run.json}}
             systemctl daemon-reload"
        ))
    };
    undo();
    let unbroken = Unbroken::on(&node);
    let units = || {
        node.lab.sh(
            "systemctl is-enabled store agent; systemctl show -p NeedDaemonReload store agent; ls -AR /etc/bootwright",
        )
    };
    let expected = units();
    for point in seeded_points(10, unbroken.effects - SLACK) {
        let place = (0..=point).rev().find_map(|point| {
            undo();
            unbroken.survives(&node, point)
        });
        let place = place.unwrap();
        assert_eq!(units(), expected, "{place}");
    }
}
