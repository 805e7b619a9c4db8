use serde::Deserialize;

const MAX_WEIGHT: u16 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Weight {
    /// An empty string, which playbooks pass for "no weight".
    Unchanged,
    Absolute(u16),
    /// Of the weight in the configuration.
    Percent(u32),
}

impl Weight {
    /// HAProxy's own arithmetic, so that a percentage can be compared.
    pub fn resolve(self, initial: u16) -> Option<u16> {
        match self {
            Weight::Unchanged => None,
            Weight::Absolute(weight) => Some(weight),
            Weight::Percent(percent) => {
                Some((u64::from(initial) * u64::from(percent) / 100).min(MAX_WEIGHT.into()) as u16)
            }
        }
    }
}

impl TryFrom<String> for Weight {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // Jinja's division gives 10.0 for ten.
        fn whole(digits: &str) -> &str {
            digits.strip_suffix(".0").unwrap_or(digits)
        }
        let weight = match text.strip_suffix('%') {
            Some(percent) => whole(percent).parse().ok().map(Weight::Percent),
            None if text.is_empty() => Some(Weight::Unchanged),
            None => whole(&text).parse().ok().filter(|weight| *weight <= MAX_WEIGHT).map(Weight::Absolute),
        };
        weight.ok_or_else(|| {
            let shown: String = text.chars().take(80).collect();
            format!(
                "{shown:?} is neither a whole number between 0 and {MAX_WEIGHT} nor a percentage such as 50%"
            )
        })
    }
}
