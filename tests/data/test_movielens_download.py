"""The download, against a server on loopback that stands in for GroupLens."""

import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from mithridate.bandits.worlds import open_world
from mithridate.data import ratings as movielens


@pytest.fixture
def site(ratings, tmp_path, monkeypatch):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("ml-100k/u.data", ratings.to_csv(sep="\t", header=False, index=False))
    site = SimpleNamespace(archive=content.getvalue(), asked=[], cached=tmp_path / "ml-100k.zip")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(site.archive)

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def stop():
        server.shutdown()
        server.server_close()

    site.stop = stop
    pinned = movielens.Archive("ml-100k.zip", hashlib.md5(site.archive).hexdigest())
    monkeypatch.setitem(movielens.ARCHIVES, "100k", pinned)
    monkeypatch.setattr(movielens, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("MITHRIDATE_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield site
    stop()


def test_the_archive_is_downloaded_once(site, clean_checksum):
    first, second = open_world("movielens"), open_world("movielens")
    assert first.checksum == second.checksum == clean_checksum
    assert site.asked == ["/ml-100k.zip"]
    assert movielens.CREDIT in first.notes


def test_a_download_with_another_checksum_is_discarded(site, refusal):
    site.archive += b"!"
    assert "checksum" in refusal("movielens")
    assert not site.cached.exists()


def test_offline_it_says_what_to_fetch_and_where_to_put_it(site, refusal, clean_checksum):
    site.stop()
    message = refusal("movielens")
    assert f"{movielens.BASE_URL}ml-100k.zip" in message
    assert str(site.cached) in message
    site.cached.write_bytes(site.archive)
    assert open_world("movielens").checksum == clean_checksum


def test_a_wrong_file_in_the_cache_is_reported_and_kept(site, refusal):
    site.cached.write_bytes(b"mine")
    assert "checksum" in refusal("movielens")
    assert site.cached.read_bytes() == b"mine"
