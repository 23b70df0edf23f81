//! What a name in a selector stands for. JMS and AMQP 1.0 names map to properties as RabbitMQ converts them.

use crate::message::Property;

#[derive(Debug, PartialEq)]
pub enum Subject {
    Header(String),
    /// One that is text.
    Property(Property),
    Priority,
    Durable,
    /// `Durable`, in words.
    DeliveryMode,
    /// These two are in milliseconds.
    Timestamp,
    Ttl,
}

impl Subject {
    pub fn named(name: &str) -> Option<Self> {
        let property = |property| Some(Self::Property(property));
        let spelled = name.replace('-', "_");
        match spelled.split_once('.').unwrap_or(("", name)) {
            ("", "JMSMessageID") | ("p" | "properties", "message_id") => property(Property::MessageId),
            ("", "JMSCorrelationID") | ("p" | "properties", "correlation_id") => property(Property::CorrelationId),
            ("", "JMSType") | ("p" | "properties", "subject" | "type") => property(Property::Type),
            ("", "JMSXUserID") | ("p" | "properties", "user_id") => property(Property::UserId),
            ("", "JMSXGroupID" | "JMSXAppID") | ("p" | "properties", "group_id" | "app_id") => {
                property(Property::AppId)
            }
            ("", "JMSReplyTo") | ("p" | "properties", "reply_to") => property(Property::ReplyTo),
            ("p" | "properties", "content_type") => property(Property::ContentType),
            ("p" | "properties", "content_encoding") => property(Property::ContentEncoding),
            ("", "JMSTimestamp") | ("p" | "properties", "creation_time" | "timestamp") => Some(Self::Timestamp),
            ("", "JMSPriority") | ("h" | "header" | "p" | "properties", "priority") => Some(Self::Priority),
            ("", "JMSDeliveryMode") => Some(Self::DeliveryMode),
            ("h" | "header", "durable") => Some(Self::Durable),
            ("h" | "header", "ttl") => Some(Self::Ttl),
            // Taking these for headers would quietly match nothing.
            ("h" | "header" | "p" | "properties", _)
            | ("", "JMSDestination" | "JMSExpiration" | "JMSRedelivered" | "JMSDeliveryTime" | "JMSXDeliveryCount") => {
                None
            }
            ("a" | "application_properties" | "m" | "message_annotations", rest) => {
                Some(Self::Header(name[name.len() - rest.len()..].into()))
            }
            _ => Some(Self::Header(name.into())),
        }
    }
}
