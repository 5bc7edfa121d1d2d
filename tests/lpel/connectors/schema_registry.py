"""A schema registry on loopback, with the few requests of Confluent's API that serialisers make."""

import base64
import http.server
import json
import re
import threading


class SchemaRegistry:
    def __init__(self, credentials):
        self.schemas, self.subjects = [], {}
        registry, token = self, "Basic " + base64.b64encode(credentials.encode()).decode()

        class Handler(http.server.BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                if self.headers["Authorization"] == token:
                    found = registry._answer(self.path.partition("?")[0], body and json.loads(body))
                else:
                    found = {"error_code": 401, "message": "Unauthorized"}
                self.send_response(int(str(found.get("error_code", 200))[:3]))
                self.end_headers()
                self.wfile.write(json.dumps(found).encode())

            do_GET = do_POST = answer

            def log_message(self, *message):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def register(self, subject, schema, kind="AVRO"):
        if (entry := {"schema": json.dumps(schema), "schemaType": kind}) not in self.schemas:
            self.schemas.append(entry)
        versions, number = self.subjects.setdefault(subject, []), self.schemas.index(entry) + 1
        versions += [] if number in versions else [number]
        return {"subject": subject, "id": number, "version": versions.index(number) + 1, **entry}

    def _answer(self, path, body):
        if found := re.fullmatch(r"/schemas/ids/(\d+)", path):
            is_known = 0 < int(found[1]) <= len(self.schemas)
            return (
                self.schemas[int(found[1]) - 1] if is_known else {"error_code": 40403, "message": "Not found"}
            )
        subject = re.fullmatch(r"/subjects/([^/]+)/versions(/latest)?", path)[1]
        if not body:
            if subject not in self.subjects:
                return {"error_code": 40401, "message": f"Subject '{subject}' not found."}
            body = self.schemas[self.subjects[subject][-1] - 1]
        return self.register(subject, json.loads(body["schema"]), body.get("schemaType", "AVRO"))
