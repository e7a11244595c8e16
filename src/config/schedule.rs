//! `[[schedules]]`: prompts that `serve` runs at set times.

use croner::Cron;
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use serde::{Deserialize, Deserializer, de::Error};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    pub name: String,
    #[serde(deserialize_with = "cron")]
    cron: Cron,
    #[serde(default = "TimeZone::system", deserialize_with = "time_zone")]
    timezone: TimeZone,
    pub prompt: String,
    /// As `--allow`.
    #[serde(default)]
    pub allow: Vec<String>,
}

impl Schedule {
    /// The first time it is due after `time`. `None` if it never is.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let second = Timestamp::from_second(time.as_second()).ok()?;
        let next = self
            .cron
            .find_next_occurrence(&ZonedDateTime::new(second, self.timezone.clone()), false);
        Some(next.ok()?.timestamp())
    }
}

fn cron<'de, D: Deserializer<'de>>(input: D) -> Result<Cron, D::Error> {
    String::deserialize(input)?.parse().map_err(|error| {
        D::Error::custom(format!("expected a cron line such as \"30 7 * * MON-FRI\": {error}"))
    })
}

fn time_zone<'de, D: Deserializer<'de>>(input: D) -> Result<TimeZone, D::Error> {
    let name = String::deserialize(input)?;
    TimeZone::get(&name).map_err(|_| {
        D::Error::custom(format!("{name:?} is no time zone. Use a name such as \"Europe/Berlin\""))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daily_time_comes_once_on_the_days_that_clocks_change() {
        let table = "name = 'a'\nprompt = 'a'\ncron = '30 2 * * *'\ntimezone = 'Europe/Berlin'";
        let schedule: Schedule = toml::from_str(table).unwrap();
        let next_two = |start: &str| {
            let first = schedule.next_after(start.parse().unwrap()).unwrap();
            [first, schedule.next_after(first).unwrap()].map(|time| time.to_string())
        };
        assert_eq!(next_two("2027-03-27T12:00Z"), ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]);
        assert_eq!(next_two("2027-10-30T12:00Z"), ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]);
    }
}
