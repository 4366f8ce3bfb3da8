//! Server certificates that the operator issues and rotates, kept in a Secret's data.
//!
//! Each has an authority of its own, whose key is thrown away. A successor is trusted for a day
//! before it is served, and its predecessor stays trusted after, so that clients and servers may
//! reload in any order.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

pub type SecretData = BTreeMap<String, ByteString>;

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
/// What clients trust.
pub const AUTHORITIES: &str = "ca.crt";
const NEXT_CERTIFICATE: &str = "next.crt";
const NEXT_KEY: &str = "next.key";
/// The newest authority alone.
const NEWEST_AUTHORITY: &str = "newest-ca.crt";

const LIFETIME: SignedDuration = SignedDuration::from_hours(2 * 365 * 24);
const RENEWAL_AGE: SignedDuration = SignedDuration::from_hours(365 * 24);
const NOTICE: SignedDuration = SignedDuration::from_hours(24);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);

/// The certificate entries that should follow those in `old`. Most days they are the same.
pub fn renew(old: &SecretData, host: &str, now: Timestamp) -> Result<SecretData> {
    let names = [CERTIFICATE, KEY, AUTHORITIES, NEWEST_AUTHORITY, NEXT_CERTIFICATE, NEXT_KEY];
    let mut data = old.clone();
    data.retain(|name, _| names.contains(&name.as_str()));
    let age = |name| issue_time(old.get(name)?).map(|issued| now.duration_since(issued));

    let whole = names[..4].iter().all(|name| old.contains_key(*name));
    let Some(current) = age(CERTIFICATE).filter(|age| whole && *age < LIFETIME) else {
        data.clear();
        add_successor(&mut data, host, now)?;
        promote_successor(&mut data);
        return Ok(data);
    };
    match age(NEXT_CERTIFICATE) {
        Some(next) if next >= NOTICE => promote_successor(&mut data),
        None if current >= RENEWAL_AGE => add_successor(&mut data, host, now)?,
        _ => {}
    }
    Ok(data)
}

fn add_successor(data: &mut SecretData, host: &str, now: Timestamp) -> Result<()> {
    let params = |names: &[&str], subject: String| {
        let mut params =
            CertificateParams::new(names.iter().map(|name| name.to_string()).collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, subject);
        params.not_before = std::time::SystemTime::from(now - CLOCK_SKEW).into();
        params.not_after = std::time::SystemTime::from(now + LIFETIME).into();
        anyhow::Ok(params)
    };
    let mut authority = params(&[], format!("Tablecast authority {}", now.as_second()))?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let mut server = params(&[host], "Tablecast".into())?;
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;

    let mut trusted = data.remove(NEWEST_AUTHORITY).unwrap_or_default().0;
    trusted.extend(authority.pem().bytes());
    for (name, pem) in [
        (NEXT_CERTIFICATE, server.signed_by(&key, &authority)?.pem().into_bytes()),
        (NEXT_KEY, key.serialize_pem().into_bytes()),
        (NEWEST_AUTHORITY, authority.pem().into_bytes()),
        (AUTHORITIES, trusted),
    ] {
        data.insert(name.into(), ByteString(pem));
    }
    Ok(())
}

fn promote_successor(data: &mut SecretData) {
    if let (Some(certificate), Some(key)) = (data.remove(NEXT_CERTIFICATE), data.remove(NEXT_KEY)) {
        data.extend([(CERTIFICATE.into(), certificate), (KEY.into(), key)]);
    }
}

fn issue_time(pem: &ByteString) -> Option<Timestamp> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(&pem.0).ok()?;
    let start = pem.parse_x509().ok()?.validity().not_before.timestamp();
    Some(Timestamp::from_second(start).ok()? + CLOCK_SKEW)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::{CertificateDer, UnixTime, pem::PemObject},
    };

    use super::*;

    const HOST: &str = "relay.shop.svc";

    fn trusts(client: &SecretData, server: &SecretData, now: Timestamp) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(&client[AUTHORITIES].0).flatten(),
        );
        let provider = tablecast_protocol::crypto_provider();
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        let served = CertificateDer::from_pem_slice(&server[CERTIFICATE].0).unwrap();
        let time = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second() as u64));
        verifier.verify_server_cert(&served, &[], &HOST.try_into().unwrap(), &[], time).is_ok()
    }

    #[test]
    fn over_five_years_a_client_or_server_that_is_a_step_behind_still_connects() {
        let mut now = Timestamp::from_second(1_800_000_000).unwrap();
        let first = renew(&SecretData::new(), HOST, now).unwrap();
        let (mut old, mut writes) = (first.clone(), 0);
        for _ in 0..5 * 365 {
            now += SignedDuration::from_hours(24);
            let new = renew(&old, HOST, now).unwrap();
            if new != old {
                assert!(trusts(&old, &new, now) && trusts(&new, &old, now), "{now}");
                writes += 1;
            }
            old = new;
        }
        assert_eq!(writes, 9);
        assert!(trusts(&old, &old, now) && !trusts(&first, &old, now));
    }

    #[test]
    fn an_expired_or_damaged_certificate_is_replaced_at_once() {
        let issued = Timestamp::from_second(1_800_000_000).unwrap();
        let mut data = renew(&SecretData::new(), HOST, issued).unwrap();
        let late = issued + LIFETIME + NOTICE;
        let renewed = renew(&data, HOST, late).unwrap();
        assert!(trusts(&renewed, &renewed, late));

        data.insert(CERTIFICATE.into(), ByteString(b"oops".into()));
        let repaired = renew(&data, HOST, issued).unwrap();
        assert!(trusts(&repaired, &repaired, issued));
    }
}
