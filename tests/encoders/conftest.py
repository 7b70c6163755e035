import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
import torch
from huggingface_hub import constants

from reconmil_core.encoders import encode


@pytest.fixture(autouse=True)
def fresh_state():
    encode._loaded.clear()
    torch.manual_seed(0)
    with torch.no_grad():
        yield
    encode._loaded.clear()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RECONMIL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "encoders"


@pytest.fixture
def small_model(tmp_path, own_cache):
    """A folder as timm saves it, and the model in it."""
    model = timm.create_model("test_resnet").eval()
    for name, value in model.state_dict().items():
        if value.ndim == 1 and name.endswith(("weight", "running_var")):
            value.uniform_(0.5, 1.5)  # timm starts some batch norms at zero
    timm.models._hub.save_for_hf(model, tmp_path / "small", safe_serialization=True)
    return tmp_path / "small", model


class Hub(BaseHTTPRequestHandler):
    """Answers for the files under `server.root` as the model hub does."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        repo, _, rest = self.path[1:].partition("/resolve/")
        path = self.server.root / repo / rest.partition("/")[2]
        content = path.read_bytes() if path.is_file() else b""
        if repo in self.server.gated:
            status, headers = 401, {"X-Error-Code": "GatedRepo"}
        elif not (self.server.root / repo).is_dir():
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        elif not path.is_file():
            status, headers = 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": "a" * 40}
        else:
            etag = hashlib.sha256(content).hexdigest()
            status, headers = 200, {"ETag": etag, "X-Repo-Commit": "a" * 40}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        self.server.may_send.wait()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, own_cache, monkeypatch):
    """A model hub on loopback, and an empty cache of it."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.requests, server.gated = tmp_path / "hub", [], set()
    server.may_send = threading.Event()
    server.may_send.set()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.may_send.set()
    server.shutdown()
    server.server_close()
    shutil.rmtree(tmp_path, ignore_errors=True)  # pytest would keep gigabytes of weights
