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
    print_row(format!("  {work:<32}{ours:>9.1} {unit:<3}"), ours, peers);
}

/// As [`row`], for a figure whose target is a limit of its own.
pub fn limited(work: &str, unit: &str, ours: f64, limit: f64, peers: &[Peer]) {
    let verdict = if ours <= limit { "met" } else { "MISSED" };
    print_row(
        format!("  {work:<32}{ours:>10.2} {unit:<3} (at most {limit}, {verdict})"),
        ours,
        peers,
    );
}

fn print_row(mut line: String, ours: f64, peers: &[Peer]) {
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
