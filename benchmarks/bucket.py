"""The cost of listing a bucket, against a stand-in on this machine that answers each request after 100 ms."""

import multiprocessing
import os
import statistics
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from benchmarks.timing import print_table
from cropctl.storage import open_folder

FOLDERS, PAGES_EACH, PAGE, DELAY = 32, 10, 1000, 0.1
ITEM = (
    "<Contents><Key>{}</Key><LastModified>2026-01-01T00:00:00.000Z</LastModified>"
    "<ETag>&quot;0123456789abcdef0123456789abcdef&quot;</ETag><Size>99999</Size>"
    "<StorageClass>STANDARD</StorageClass></Contents>"
)


class Bucket(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        query = dict(parse_qsl(urlsplit(self.path).query))
        folder = query.get("prefix", "").rstrip("/")
        first, count = (int(folder) * PAGES_EACH, PAGES_EACH) if folder else (0, FOLDERS * PAGES_EACH)
        page = int(query.get("continuation-token", first))
        if "delimiter" in query:
            parts = [f"<CommonPrefixes><Prefix>{n:02}/</Prefix></CommonPrefixes>" for n in range(FOLDERS)]
        else:
            parts = [ITEM.format(f"{page // PAGES_EACH:02}/{page:03}{n:03}.jpg") for n in range(PAGE)]
            if page + 1 < first + count:
                parts += (
                    "<IsTruncated>true</IsTruncated>",
                    f"<NextContinuationToken>{page + 1}</NextContinuationToken>",
                )
        time.sleep(DELAY)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode())

    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Bucket)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy")
    os.environ |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    keys, runs = FOLDERS * PAGES_EACH * PAGE, []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        if sum(1 for _ in open_folder("s3://photos").walk()) != keys:
            raise AssertionError("the listing has other keys")
        runs.append((time.perf_counter() - wall, time.process_time() - cpu, keys / PAGE * DELAY))
    row = [f"{statistics.median(seconds) / keys * 1e6:.0f} µs" for seconds in zip(*runs, strict=True)]
    print_table(
        f"{keys:,} keys in {FOLDERS} folders, a key", ["time", "CPU", "the requests alone, in turn"], [row]
    )


if __name__ == "__main__":
    main()
