"""Sources of messages: Kafka topics, and files of Debezium's messages."""
