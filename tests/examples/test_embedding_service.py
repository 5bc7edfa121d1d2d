"""The example's HTTP side, around a stand-in for its model. `benchmarks/serving.py` runs the real one."""

import asyncio

from aiohttp.test_utils import TestClient, TestServer

import snet
from examples.embedding_service import application


def test_each_request_gets_its_own_vector_or_status(session):
    model = snet.box(lambda text: {"vector": [[1 / len(each)] for each in text]}, batch=8)
    bodies = ['{"text": "ab"}', '{"text": ""}', '{"text": 1}', "[]", "{", '{"text": "abcd"}']

    async def post_all(service):
        async with TestClient(TestServer(application(service))) as client:
            responses = await asyncio.gather(*(client.post("/embed", data=body) for body in bodies))
            return [await each.json() if each.ok else each.status for each in responses]

    with session.service(model) as service:
        answers = asyncio.run(post_all(service))

    assert answers == [{"vector": [0.5]}, 422, 400, 400, 400, {"vector": [0.25]}]
