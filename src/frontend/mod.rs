pub mod amqp091;
