//! Pins and holds. The bucket has them, and the resource says what they should be.

use kube::ResourceExt;
use tablecast::model::Version;
use tablecast_protocol::{Problem, RelayStatus};
use tablecast_spec::{ReplicatedDataset, UNPIN_ANNOTATION};

use super::reason::Reason;

#[derive(Debug, PartialEq)]
pub enum Order {
    Pin(Option<Version>),
    Release(Version),
}

/// What a relay must do to make the bucket agree with the resource.
pub fn orders(dataset: &ReplicatedDataset, relay: &RelayStatus) -> Result<Vec<Order>, String> {
    let wanted = dataset.spec.pinned_version.as_deref().map(str::parse).transpose();
    let wanted = wanted.map_err(|_| "spec.pinnedVersion is not a version")?;
    let accepted = dataset.annotations().get(UNPIN_ANNOTATION).and_then(|text| text.parse().ok());
    let held = relay.hold.as_ref().map(|hold| hold.version);
    let pin = (relay.pinned != wanted).then_some(Order::Pin(wanted));
    let release = held.filter(|_| held == accepted).map(Order::Release);
    // Pods must not run ahead between the two.
    Ok(match wanted {
        Some(_) => pin.into_iter().chain(release).collect(),
        None => release.into_iter().chain(pin).collect(),
    })
}

/// Whether pods are kept at a version, and why. `refusal` is why an order was not carried out.
pub fn finding(relay: &RelayStatus, refusal: Option<&str>) -> (bool, Problem) {
    let hold = relay.hold.as_ref().map(|hold| {
        format!(
            "a guard holds the pods at {}: {}",
            hold.version,
            hold.message.trim_end_matches('.')
        )
    });
    let why = match (refusal, relay.pinned, hold) {
        (Some(refusal), ..) => Reason::PinUnavailable.because(refusal),
        (_, Some(version), hold) => Reason::PinnedByUser.because(format!(
            "every pod serves {version} until `tablecast unpin`{}",
            hold.map(|hold| format!(". Beneath that, {hold}")).unwrap_or_default()
        )),
        (_, None, Some(hold)) => Reason::HeldByGuard.because(hold),
        (None, None, None) => Reason::NotPinned.because("pods follow the newest version"),
    };
    (relay.pinned.is_some() || relay.hold.is_some(), why)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tablecast::model::Epoch;
    use tablecast_protocol::Hold;

    use super::*;
    use crate::plan::fixtures::dataset;

    fn at(position: u64) -> Version {
        Version { epoch: Epoch { number: 1, nonce: 2 }, position }
    }

    fn relay(pinned: Option<u64>, held: Option<u64>) -> RelayStatus {
        let hold =
            held.map(|it| Hold { version: at(it), cause: at(it + 1), message: "why".into() });
        RelayStatus { pinned: pinned.map(at), hold, ..RelayStatus::default() }
    }

    fn given(pinned: Option<u64>, unpin: u64, relay: RelayStatus) -> Vec<Order> {
        let metadata = json!({"annotations": {UNPIN_ANNOTATION: at(unpin)}});
        let spec = json!({"pinnedVersion": pinned.map(at)});
        orders(&dataset(json!({"metadata": metadata, "spec": spec})), &relay).unwrap()
    }

    #[test]
    fn only_a_difference_makes_an_order_and_only_the_named_hold_is_lifted() {
        assert_eq!(given(Some(5), 1, relay(Some(5), Some(7))), []);
        assert_eq!(given(None, 1, relay(Some(5), None)), [Order::Pin(None)]);
        assert_eq!(
            given(Some(5), 7, relay(None, Some(7))),
            [Order::Pin(Some(at(5))), Order::Release(at(7))]
        );
    }

    #[test]
    fn a_refused_pin_leaves_the_last_one_in_force() {
        let (pinned, why) = finding(&relay(Some(5), None), Some("too old"));
        assert_eq!((pinned, why), (true, Reason::PinUnavailable.because("too old")));
    }
}
