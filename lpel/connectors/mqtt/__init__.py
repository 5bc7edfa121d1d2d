"""MQTT 5, with paho-mqtt."""
