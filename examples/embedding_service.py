"""An HTTP service that turns text into vectors. Requests that come close together share a call of the model.

pip install '.[embedding]'
python examples/embedding_service.py
curl localhost:8000/embed --data '{"text": "A stream of records"}'
"""

import argparse
import asyncio

from aiohttp import web

import lpel
import snet

# The ONNX form of sentence-transformers/all-MiniLM-L6-v2.
MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


class Embed:
    def __init__(self, model=MODEL):
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        # It would start a thread for each CPU, and they spin while they wait.
        options.intra_op_num_threads = 1
        self.model = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"), options)

    def __call__(self, text):
        import numpy as np

        tokens = [self.tokenizer.encode(each).ids for each in text]
        vectors = [None] * len(tokens)
        # A call pads every text to the longest, so texts of like length go together.
        for bits in {len(ids).bit_length() for ids in tokens}:
            rows = [row for row, ids in enumerate(tokens) if len(ids).bit_length() == bits]
            ids = np.zeros((len(rows), max(len(tokens[row]) for row in rows)), np.int64)
            mask = np.zeros_like(ids)
            for n, row in enumerate(rows):
                ids[n, : len(tokens[row])], mask[n, : len(tokens[row])] = tokens[row], 1
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
            sums = (self.model.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
            for row, vector in zip(rows, sums / np.linalg.norm(sums, axis=1, keepdims=True), strict=True):
                vectors[row] = vector.tolist()
        return {"vector": vectors}


def application(service):
    async def embed(request):
        try:
            text = (await request.json())["text"]
        except (ValueError, TypeError, KeyError):
            raise web.HTTPBadRequest(text='send JSON such as {"text": "some words"}\n') from None
        if not isinstance(text, str):
            raise web.HTTPBadRequest(text='"text" must be a string\n')
        try:
            async with asyncio.timeout(30):
                [result] = await service.acall({"text": text})
        except (lpel.Overloaded, TimeoutError):
            raise web.HTTPServiceUnavailable(headers={"Retry-After": "1"}) from None
        except snet.BoxError:
            raise web.HTTPUnprocessableEntity(text="the model cannot take this text\n") from None
        return web.json_response({"vector": result["vector"]})

    app = web.Application()
    app.router.add_post("/embed", embed)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--latency", default="200ms", help="the target for p99")
    arguments = parser.parse_args()
    net = snet.box(Embed, batch=32, instances=1)
    with lpel.launch() as session, session.service(net, latency=arguments.latency) as service:
        web.run_app(application(service), host="127.0.0.1", port=arguments.port)
