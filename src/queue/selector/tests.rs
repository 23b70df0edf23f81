use rand::prelude::*;

use super::grammar::MAX_NESTING;
use super::*;
use crate::message::{Message, Properties, Property, TableBuilder};

/// `None` for unknown.
fn truth_with(selector: &str, headers: &TableBuilder) -> Option<bool> {
    let changes = [
        (Property::Headers, Some(headers.view().entries())),
        (Property::DeliveryMode, Some(&[2][..])),
        (Property::CorrelationId, Some(b"c-7")),
        (Property::Type, Some(b"order")),
        (Property::Timestamp, Some(&[0, 0, 0, 0, 0, 0, 0, 9])),
    ];
    let properties = &Properties::rewrite(&[0, 0], &changes).unwrap();
    let message = Message { exchange: b"", routing_key: b"", properties, body: b"" };
    let matches = |text: &str| {
        let selector = Selector::parse(text).unwrap_or_else(|why| panic!("{text}: {why}"));
        selector.matches(&message, &message.read_properties(), &mut 0)
    };
    let [is_true, is_false] = [matches(selector), matches(&format!("NOT ({selector})"))];
    (is_true || is_false).then_some(is_true)
}

fn truth(selector: &str) -> Option<bool> {
    let headers = TableBuilder::default().string("region", "eu").int("n", 12).bool("rush", true);
    truth_with(selector, &headers.string("x-note", "it's 100% é").int("order.id", 3).int("notes", 1))
}

#[test]
fn conditions_are_true_false_or_unknown_as_in_jms() {
    let holding = [
        "region = 'eu'",
        "region<>'us' and n!=3",
        "n > 11.5 AND n <= 12 AND n = 12.0 AND n = 1.2E1 AND n = 0xC AND n = 014 AND n = 12L AND n = 12f",
        "2 + n * 2 - 6 / 4 = 25 AND -n = -12 AND n -2 = 10 AND n % 5 = 2 AND (2 + n) * 2 = 28 AND n > -.5",
        "n > -9223372036854775808",
        "rush",
        "rush = TRUE OR missing = 1",
        "FALSE AND FALSE OR TRUE",
        "n BETWEEN 12 AND 13 AND n NOT BETWEEN 1 AND 2",
        "region IN ('us', 'eu') AND region NOT IN ('us')",
        "missing IS NULL AND region IS NOT NULL AND notes = 1",
        r#""x-note" LIKE 'it''s 1_0!% _' ESCAPE '!' AND [x-note] NOT LIKE '%e' AND m."x-note" LIKE '%0%'"#,
        "order.id = 3 AND a.region = 'eu' AND application_properties.n = 12",
        "JMSCorrelationID = 'c-7' AND properties.correlation_id = 'c-7' AND p.[correlation-id] = 'c-7'",
        "JMSType = 'order' AND JMSPriority = 4 AND JMSTimestamp = 9000 AND JMSMessageID IS NULL",
        "JMSDeliveryMode = 'PERSISTENT' AND header.durable",
    ];
    let failing = ["region = 'EU'", "region = 1", "region <> 1", "n = '12'", "n LIKE '12'", "missing = 1 AND FALSE"];
    let unknown = ["missing = 1", "missing IN ('a')", "missing LIKE '%'", "n / 0 = 1", "missing = 1 OR FALSE", "n"];
    for (selectors, expected) in [(&holding[..], Some(true)), (&failing, Some(false)), (&unknown, None)] {
        selectors.iter().for_each(|selector| assert_eq!(truth(selector), expected, "{selector}"));
    }
}

#[test]
fn a_bad_selector_is_refused_with_its_cause() {
    let why = |selector: &str| Selector::parse(selector).unwrap_err();
    for selector in ["a = 'open", "a b", "a == 1", "a IN ()", "and = 1", "a = 1 = 2", "a = 99999999999999999999"] {
        assert!(why(selector).starts_with("expected "), "{selector}");
    }
    assert_eq!(why("region ="), "expected '(' or a value at byte 8");
    assert_eq!(why("a + 1"), "it has a number where a condition must be");
    assert_eq!(why("a + 'b' = 1"), "it has a string where a number must be");
    assert!(why("a LIKE 'b' ESCAPE '!!'").contains("an escape of one character"));
    assert_eq!(why("properties.colour = 1"), "selectors have no property 'properties.colour'");
}

#[test]
fn size_nesting_and_work_are_bounded() {
    let nested = |depth| format!("{}a = 1{}", "(".repeat(depth), ")".repeat(depth));
    assert!(Selector::parse(&nested(MAX_NESTING)).is_ok());
    for deep in [nested(MAX_NESTING + 1), "(".repeat(4000), "NOT ".repeat(1000), "-".repeat(4000), "a IN((".repeat(600)]
    {
        assert_eq!(Selector::parse(&deep).unwrap_err(), "it is nested more than 32 deep");
    }
    // A parser that tried each level twice would never finish this.
    assert!(Selector::parse(&format!("{}a = ", "(".repeat(MAX_NESTING))).is_err());
    assert_eq!(Selector::parse(&" ".repeat(4097)).unwrap_err(), "it is longer than 4096 bytes");
    assert_eq!(truth(&format!("{}n = 2012", "1+".repeat(2000))), Some(true));
    let costly = format!("long LIKE '%{}b'", "a".repeat(3000));
    assert_eq!(truth_with(&costly, &TableBuilder::default().string("long", "a".repeat(100_000))), None);
}

#[test]
fn like_agrees_with_a_regular_expression() {
    let mut random = StdRng::seed_from_u64(8);
    let mut pick = |from: &[char]| {
        String::from_iter(Vec::from_iter((0..random.random_range(0..6)).map(|_| *from.choose(&mut random).unwrap())))
    };
    for _ in 0..1000 {
        let (text, pattern) = (pick(&['a', 'é']), pick(&['a', 'é', '%', '_']));
        let regex = fancy_regex::Regex::new(&format!("^{}$", pattern.replace('%', ".*").replace('_', "."))).unwrap();
        let found = truth_with(&format!("t LIKE '{pattern}'"), &TableBuilder::default().string("t", &text));
        assert_eq!(found, regex.is_match(&text).ok(), "{text} {pattern}");
    }
}

#[test]
fn random_tokens_are_refused_or_evaluated() {
    let tokens =
        "n region ( ) NOT AND OR IS NULL IN , BETWEEN LIKE 'e%' ' = < + - * / % 0 9223372036854775807 1.5 é p. \"";
    let (tokens, mut random, mut accepted) = (Vec::from_iter(tokens.split(' ')), StdRng::seed_from_u64(9), 0);
    for _ in 0..30_000 {
        let words = Vec::from_iter((0..random.random_range(1..7)).map(|_| *tokens.choose(&mut random).unwrap()));
        let text = words.join(if random.random_bool(0.8) { " " } else { "" });
        if Selector::parse(&text).is_ok() {
            let opposite = truth(&format!("NOT ({text})"));
            assert_eq!(truth(&text).map(|truth| !truth), opposite, "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 500, "{accepted}");
}
