//! The next step for a reason, from the manual's own tables, so that the two cannot differ.

const MANUAL: &str = include_str!("../../../../docs/troubleshooting.md");

/// The last cell of the row whose first cell names the reason, as plain text.
pub fn next_step(reason: &str) -> Option<String> {
    let quoted = format!("`{reason}`");
    let tables = MANUAL.split("\n\n").filter(|table| table.contains("| Next step |"));
    let step = tables.flat_map(str::lines).find_map(|line| {
        let (reasons, rest) = line.strip_prefix("| ")?.strip_suffix(" |")?.split_once(" | ")?;
        rest.rsplit(" | ").next().filter(|_| reasons.contains(&quoted))
    })?;
    Some(
        step.replace("](", " (docs/")
            .replace("docs/#", "docs/troubleshooting.md#")
            .replace('[', ""),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_has_its_own_rows_step() {
        assert!(next_step("NoFreeSlot").unwrap().contains("Change the setting"));
        assert!(next_step("SecretMissing").unwrap().starts_with("Create it"));
        assert!(next_step("DamagedObject").unwrap().contains("A rebuild (docs/kubernetes.md#"));
        assert_eq!(next_step("FirstSnapshot"), None);
        assert_eq!(next_step("Missing"), None);
    }
}
