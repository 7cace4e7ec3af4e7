//! A network between isolated labs. The bridge lives in one more, so nothing is added to this machine's own.

use std::process::Command;

use super::{Lab, Run};

pub struct Switch(Lab);

impl Switch {
    pub fn new() -> Self {
        let lab = Lab::isolated();
        lab.sh("ip link add name switch up type bridge");
        Self(lab)
    }

    /// Of the lab on this port.
    pub fn address(port: usize) -> String {
        format!("192.0.2.{port}")
    }

    /// Gives the lab an `eth0`, and takes the port from a lab that had it.
    pub fn plug(&self, lab: &Lab, port: usize) {
        self.0.sh(&format!("ip link delete port{port} || true"));
        let add = format!("link add name port{port} up master switch type veth peer name eth0 netns");
        self.0.on_network(|| Run::of(Command::new("ip").args(add.split(' ')).arg(lab.network_file())).ok());
        // The same hardware address each time, so that no neighbour has a stale one.
        let address = Self::address(port);
        lab.sh(&format!("ip link set eth0 address 02:00:00:00:00:{port:02x} up; ip address add {address}/24 dev eth0"));
    }

    /// What is sent to a port that is off gets no answer at all.
    pub fn set(&self, port: usize, on: bool) {
        self.0.sh(&format!("ip link set port{port} {}", if on { "up" } else { "down" }));
    }
}
