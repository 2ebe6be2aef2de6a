"""A fake of the part of Google Cloud Storage's JSON API that gcsfs uses, as a WSGI app.

gcp-storage-emulator rejects the POST requests with which gcsfs sends a resumable upload's chunks.
"""

import base64
import gzip
import hashlib
import itertools
import json
import re
from dataclasses import dataclass

from werkzeug.wrappers import Request, Response

CHUNK_MULTIPLE = 256 * 1024


@dataclass
class StoredObject:
    data: bytes
    generation: int
    content_encoding: str | None = None


def make_json_response(value, status=200):
    return Response(json.dumps(value), status, content_type="application/json")


def make_error_response(status, message):
    return make_json_response({"error": {"code": status, "message": message}}, status)


class GcsApp:
    def __init__(self):
        self.buckets = {}  # bucket -> key -> StoredObject
        self.uploads = {}  # upload id -> (bucket, key, received bytes)
        self._ids = itertools.count(1)

    def put(self, bucket, key, data, content_encoding=None):
        self.buckets[bucket][key] = StoredObject(bytes(data), next(self._ids), content_encoding)
        return self._describe(bucket, key)

    def __call__(self, environ, start_response):
        return self._handle(Request(environ))(environ, start_response)

    def _handle(self, request):
        match = re.fullmatch(
            r"/(\w+/)?storage/v1/b/([^/]+)(/o)?(?:/(.+))?", request.path, re.DOTALL
        )
        if not match or match[2] not in self.buckets:
            return make_error_response(404, "No such bucket")
        api, bucket, has_objects, key = match.groups()
        if api == "upload/":
            return self._upload(request, bucket)
        if not has_objects:
            return make_json_response({"kind": "storage#bucket", "name": bucket})
        if key is None:
            return self._list(request, bucket)
        key, _, target = key.partition("/rewriteTo/b/")
        stored = self.buckets[bucket].get(key)
        if (
            not stored
            or int(request.args.get("generation", stored.generation)) != stored.generation
        ):
            return make_error_response(404, "No such object")
        if target:
            resource = self.put(*target.split("/o/", 1), stored.data)
            return make_json_response({"done": True, "resource": resource})
        if request.method == "DELETE":
            del self.buckets[bucket][key]
            return Response(status=204)
        if request.args.get("alt") == "media":
            return self._download(request, stored)
        return make_json_response(self._describe(bucket, key))

    def _describe(self, bucket, key):
        stored = self.buckets[bucket][key]
        resource = {
            "kind": "storage#object",
            "bucket": bucket,
            "name": key,
            "size": str(len(stored.data)),
            "generation": str(stored.generation),
            "etag": f"etag{stored.generation}",
            "md5Hash": base64.b64encode(hashlib.md5(stored.data).digest()).decode(),
            "timeCreated": "2020-01-01T00:00:00.000Z",
            "updated": "2020-01-01T00:00:00.000Z",
        }
        if stored.content_encoding:
            resource["contentEncoding"] = stored.content_encoding
        return resource

    def _list(self, request, bucket):
        prefix, delimiter = request.args.get("prefix", ""), request.args.get("delimiter")
        items, prefixes = [], set()
        for key in sorted(key for key in list(self.buckets[bucket]) if key.startswith(prefix)):
            if delimiter and (index := key.find(delimiter, len(prefix))) >= 0:
                prefixes.add(key[: index + 1])
            else:
                items.append(self._describe(bucket, key))
        listing = {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}
        return make_json_response(listing)

    def _download(self, request, stored):
        headers = {"x-goog-generation": str(stored.generation)}
        if stored.content_encoding == "gzip":  # Decompressive transcoding ignores ranges.
            return Response(gzip.decompress(stored.data), headers=headers)
        if not request.range:
            return Response(stored.data, headers=headers)
        if not (bounds := request.range.range_for_length(len(stored.data))):
            return make_error_response(416, "Request range not satisfiable")
        headers["Content-Range"] = f"bytes {bounds[0]}-{bounds[1] - 1}/{len(stored.data)}"
        return Response(stored.data[slice(*bounds)], 206, headers)

    def _upload(self, request, bucket):
        body = request.get_data()
        if "upload_id" in request.args:
            return self._continue_upload(request, body)
        if request.args["uploadType"] == "multipart":
            _, metadata, data = body.split(b"\n\n", 2)
            key = json.loads(metadata.partition(b"\n")[0])["name"]
            return make_json_response(self.put(bucket, key, data.rpartition(b"\n--")[0]))
        upload_id = str(next(self._ids))
        self.uploads[upload_id] = bucket, json.loads(body)["name"], bytearray()
        location = f"{request.base_url}?uploadType=resumable&upload_id={upload_id}"
        return Response(headers={"Location": location})

    def _continue_upload(self, request, body):
        if (upload_id := request.args["upload_id"]) not in self.uploads:
            return make_error_response(404, "No such upload")
        if request.method == "DELETE":
            del self.uploads[upload_id]
            return Response(status=499)
        bucket, key, received = self.uploads[upload_id]
        byte_range, total = request.headers["Content-Range"].removeprefix("bytes ").split("/")
        if byte_range != "*":
            received[int(byte_range.partition("-")[0]) :] = body
        if total == "*" and len(received) % CHUNK_MULTIPLE == 0:
            return Response(status=308, headers={"Range": f"bytes=0-{len(received) - 1}"})
        if total != str(len(received)):
            return make_error_response(400, f"Received {len(received)} of {total} bytes")
        del self.uploads[upload_id]
        return make_json_response(self.put(bucket, key, received))
