"""Brokers on loopback, for the tests and for benchmarks/connectors.py."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading
import time

MOSQUITTO = shutil.which("mosquitto", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Mosquitto:
    def __init__(self, folder, *settings):
        self.port = closed_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config = folder / "mosquitto.conf"
        self._clients = []
        lines = [
            f"listener {self.port} 127.0.0.1",
            f"user {getpass.getuser()}",
            "persistence true",
            f"persistence_location {folder}/",
            "max_queued_messages 0",
            "set_tcp_nodelay true",
            "log_dest none",
            *(settings or ["allow_anonymous true"]),
        ]
        self._config.write_text("\n".join(lines) + "\n")
        self.start()

    def start(self):
        self._process = subprocess.Popen([MOSQUITTO, "-c", self._config])
        while self._process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)
        raise RuntimeError("mosquitto did not start")

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def close(self):
        for client in self._clients:
            client.disconnect()
        self.stop()

    def client(self, name=""):
        from paho.mqtt import client as paho

        self._clients.append(paho.Client(paho.CallbackAPIVersion.VERSION2, name, protocol=paho.MQTTv5))
        return self._clients[-1]

    def publish(self, topic, payloads):
        client = self.client()
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        for payload in payloads:
            sent = client.publish(topic, as_bytes(payload), qos=1)
            if sent.mid % 10_000 == 0:
                sent.wait_for_publish(60)
        sent.wait_for_publish(60)
        client.disconnect()

    def listen(self, topic):
        """A list that grows by each message, also across a restart."""
        from paho.mqtt.packettypes import PacketTypes
        from paho.mqtt.properties import Properties

        heard, subscribed = [], threading.Event()
        client, session = self.client(f"listener{len(self._clients)}"), Properties(PacketTypes.CONNECT)
        session.SessionExpiryInterval = 600
        client.on_message = lambda client, data, message: heard.append(message)
        client.on_subscribe = lambda *_: subscribed.set()
        client.connect("127.0.0.1", self.port, clean_start=False, properties=session)
        client.subscribe(topic, 1)
        client.loop_start()
        assert subscribed.wait(30)
        return heard


class MockKafka:
    """The cluster that is built into librdkafka. A topic has four partitions, each of its last 5 MB."""

    def __init__(self):
        from confluent_kafka import Producer

        self._producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        [broker] = self._producer.list_topics(timeout=30).brokers.values()
        self.hosts = f"{broker.host}:{broker.port}"
        self.url = f"kafka://{self.hosts}"

    def close(self):
        self._producer.close()

    def publish(self, topic, payloads):
        for n, payload in enumerate(payloads):
            self._producer.produce(topic, as_bytes(payload), str(n), partition=n % 4)
            if n % 50_000 == 0:
                self._producer.flush()
        assert not self._producer.flush(60)

    def consumer(self, group="tests"):
        from confluent_kafka import Consumer

        return Consumer({"bootstrap.servers": self.hosts, "group.id": group, "enable.auto.commit": False})

    def committed(self, topic, group):
        from confluent_kafka import TopicPartition

        with self.consumer(group) as consumer:
            places = consumer.committed([TopicPartition(topic, n) for n in range(4)], 30)
        return sum(max(place.offset, 0) for place in places)


def as_bytes(payload):
    return payload if payload is None or isinstance(payload, bytes) else json.dumps(payload).encode()
