//! Printing figures beside their targets.

/// Something to compare with, in a unit where less is better.
pub struct Peer {
    name: &'static str,
    value: f64,
    target: Option<f64>,
}

/// A peer's figure.
pub fn peer(name: &'static str, value: f64) -> Peer {
    Peer { name, value, target: None }
}

impl Peer {
    /// Sets the least that the peer's figure should be, as a multiple of ours.
    pub fn target(self, ratio: f64) -> Self {
        Self { target: Some(ratio), ..self }
    }
}

/// Starts a group of rows.
pub fn heading(text: &str) {
    println!("\n{text}");
}

/// Prints our figure, and each peer's with its ratio to ours.
pub fn row(work: &str, unit: &str, ours: f64, peers: &[Peer]) {
    let mut line = format!("  {work:<32}{ours:>9.1} {unit:<3}");
    for Peer { name, value, target } in peers {
        let ratio = value / ours;
        line += &format!(" | {name} {value:.1}: {ratio:.2}x");
        if let Some(target) = target {
            line += &format!(
                " (target {target:.2}x, {})",
                if ratio >= *target { "met" } else { "MISSED" }
            );
        }
    }
    println!("{}", line.trim_end());
}
