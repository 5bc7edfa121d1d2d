"""Kafka, with confluent-kafka."""
