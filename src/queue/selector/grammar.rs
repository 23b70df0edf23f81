//! The syntax of selectors. No two alternatives begin with the same expression, so parsing takes linear time.

use std::cell::Cell;
use std::cmp::Ordering::{self, Equal, Greater, Less};

use super::Expression::{self, *};
use super::{Arithmetic, Subject, Wildcard};

pub const MAX_NESTING: usize = 32;
const KEYWORDS: [&str; 11] = ["AND", "BETWEEN", "ESCAPE", "FALSE", "IN", "IS", "LIKE", "NOT", "NULL", "OR", "TRUE"];

/// A cause of failure that says more than what was expected where.
#[derive(Default)]
struct Fault(Cell<Option<String>>);

impl Fault {
    fn note(&self, cause: String) -> &'static str {
        self.0.set(Some(cause));
        ""
    }
}

/// What follows a value to make a condition of it.
enum Test {
    Compare(&'static [Ordering], Expression),
    Between(Expression, Expression),
    In(Vec<Expression>),
    Like(Vec<Wildcard>),
    IsNull,
}

impl Test {
    fn of(self, value: Expression, negated: bool) -> Expression {
        let condition = match self {
            Self::Compare(orders, other) => Compare([value, other].into(), orders),
            Self::Between(low, high) => Between([value, low, high].into()),
            Self::In(choices) => In(value.into(), choices),
            Self::Like(pattern) => Like(value.into(), pattern),
            Self::IsNull => IsNull(value.into()),
        };
        if negated { Not(condition.into()) } else { condition }
    }
}

fn joined(mut parts: Vec<Expression>, join: fn(Vec<Expression>) -> Expression) -> Expression {
    if parts.len() == 1 { parts.remove(0) } else { join(parts) }
}

fn chain(first: Expression, rest: Vec<(Arithmetic, Expression)>) -> Expression {
    if rest.is_empty() { first } else { Calculate(first.into(), rest) }
}

fn pattern(text: &str, escape: Option<&str>) -> Result<Vec<Wildcard>, &'static str> {
    let escape = escape.map(|text| text.parse::<char>().map_err(|_| "an escape of one character")).transpose()?;
    let (mut characters, mut pattern) = (text.chars(), Vec::new());
    let bytes = |literal: char| literal.to_string().into_bytes().into_iter().map(Wildcard::Byte);
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => {
                pattern.extend(bytes(characters.next().ok_or("a character after the pattern's escape")?))
            }
            '%' => pattern.push(Wildcard::AnyText),
            '_' => pattern.push(Wildcard::AnyCharacter),
            _ => pattern.extend(bytes(character)),
        }
    }
    Ok(pattern)
}

/// A literal as in Java, where a leading zero means octal.
fn integer(sign: &str, digits: &str, radix: u32) -> Result<Expression, &'static str> {
    let radix = if radix == 10 && digits.starts_with('0') { 8 } else { radix };
    i64::from_str_radix(&format!("{sign}{digits}"), radix).map(Int).or(Err("an integer of at most 64 bits"))
}

peg::parser! {
    grammar sql(fault: &Fault) for str {
        pub rule selector() -> Expression = _ condition:any(0) { condition }

        rule any(depth: usize) -> Expression = parts:all(depth) ++ word("OR") { joined(parts, Any) }
        rule all(depth: usize) -> Expression = parts:negation(depth) ++ word("AND") { joined(parts, All) }

        rule negation(depth: usize) -> Expression
            = word("NOT") below(depth) part:negation(depth + 1) { Not(part.into()) }
            / value:sum(depth) test:test(depth)? {
                match test {
                    Some((test, negated)) => test.of(value, negated),
                    None => value,
                }
            }

        rule test(depth: usize) -> (Test, bool)
            = orders:comparison() _ other:sum(depth) { (Test::Compare(orders, other), false) }
            / word("IS") not:not() word("NULL") { (Test::IsNull, not) }
            / not:not() test:membership(depth) { (test, not) }
        rule not() -> bool = word("NOT") { true } / { false }

        rule comparison() -> &'static [Ordering]
            = quiet! {
                ("<>" / "!=") { &[Less, Greater][..] } / "<=" { &[Less, Equal][..] } / ">=" { &[Greater, Equal][..] }
                / "<" { &[Less][..] } / ">" { &[Greater][..] } / "=" { &[Equal][..] }
            }
            / expected!("a comparison")

        rule membership(depth: usize) -> Test
            = word("BETWEEN") low:sum(depth) word("AND") high:sum(depth) { Test::Between(low, high) }
            / word("IN") "(" _ below(depth) choices:sum(depth + 1) ++ ("," _) ")" _ { Test::In(choices) }
            / word("LIKE") text:string() _ escape:(word("ESCAPE") escape:string() _ { escape })? {?
                pattern(&text, escape.as_deref()).map(Test::Like)
            }

        rule sum(depth: usize) -> Expression
            = first:product(depth) rest:(sign:sign() _ next:product(depth) { (sign, next) })* { chain(first, rest) }
        rule product(depth: usize) -> Expression
            = first:value(depth) rest:(how:factor() _ next:value(depth) { (how, next) })* { chain(first, rest) }
        rule sign() -> Arithmetic = quiet! { "+" { Arithmetic::Add } / "-" { Arithmetic::Subtract } }
        rule factor() -> Arithmetic
            = quiet! { "*" { Arithmetic::Multiply } / "/" { Arithmetic::Divide } / "%" { Arithmetic::Remainder } }

        rule value(depth: usize) -> Expression
            = "(" _ below(depth) inner:any(depth + 1) ")" _ { inner }
            / atom:atom() _ { atom }
            / !digit_after_sign() sign:sign() _ below(depth) operand:value(depth + 1) {
                chain(Int(0), vec![(sign, operand)])
            }
        rule digit_after_sign() = "-" ['0'..='9']

        rule atom() -> Expression
            = quiet! {
                number:number() !name_part() { number }
                / text:string() { Text(text) }
                / word("TRUE") { Bool(true) } / word("FALSE") { Bool(false) } / word("NULL") { Null }
                / subject:subject() { Read(subject) }
            }
            / expected!("a value")

        rule number() -> Expression
            = sign:$("-"?) "0" ['x' | 'X'] digits:$(['0'..='9' | 'a'..='f' | 'A'..='F']+) ['l' | 'L']? {?
                integer(sign, digits, 16)
            }
            / text:$("-"? (digits() "." digits()? exponent()? / "." digits() exponent()? / digits() exponent()))
                ['f' | 'F' | 'd' | 'D']? {? text.parse().map(Float).or(Err("a number")) }
            / text:$("-"? digits()) ['f' | 'F' | 'd' | 'D'] {? text.parse().map(Float).or(Err("a number")) }
            / sign:$("-"?) digits:$(digits()) ['l' | 'L']? {? integer(sign, digits, 10) }
        rule digits() = ['0'..='9']+
        rule exponent() = ['e' | 'E'] ['+' | '-']? digits()

        rule string() -> String
            = quiet! { "'" text:$(("''" / [^'\''])*) "'" { text.replace("''", "'") } } / expected!("a string")

        rule subject() -> Subject
            = name:identifier() {?
                Subject::named(&name).ok_or_else(|| fault.note(format!("selectors have no property '{name}'")))
            }
        rule identifier() -> String
            = section:$(name() ".")? quoted:quoted() { [section.unwrap_or(""), &quoted].concat() }
            / name:$(name() ++ ".") {?
                if KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(name)) { Err("") } else { Ok(name.into()) }
            }
        rule quoted() -> String
            = "\"" text:$(("\"\"" / [^'"'])+) "\"" { text.replace("\"\"", "\"") }
            / "[" text:$(("]]" / [^']'])+) "]" { text.replace("]]", "]") }
        rule name() = !['0'..='9'] name_part()+
        rule name_part() = [part if part.is_alphanumeric() || part == '_' || part == '$']

        rule word(wanted: &'static str)
            = quiet! { found:$(name()) _ {? if found.eq_ignore_ascii_case(wanted) { Ok(()) } else { Err(wanted) } } }
            / expected!(wanted)
        rule below(depth: usize) = {?
            if depth < MAX_NESTING { Ok(()) } else { Err(fault.note(format!("it is nested more than {MAX_NESTING} deep"))) }
        }
        rule _ = quiet! { [' ' | '\t' | '\r' | '\n' | '\x0c']* }
    }
}

pub fn parse(text: &str) -> Result<Expression, String> {
    let fault = Fault::default();
    sql::selector(text, &fault).map_err(|error| {
        let expected = error.expected.tokens().map(|token| token.replace("EOF", "the end").replace('"', "'"));
        let expected = Vec::from_iter(expected).join(" or ");
        fault.0.take().unwrap_or_else(|| format!("expected {expected} at byte {}", error.location.offset))
    })
}
