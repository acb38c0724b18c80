import os
import re
import threading
from functools import partial
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from compressor import Codec, Splitter
from compressor.cli import main
from compressor.models import weights
from compressor.models.config import ModelConfig
from compressor.models.transformer import ByteModel
from tests.helpers import ALARM_WORDS, RangeHandler, records, write_jsonl

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports only the files that have such tests: a GPU node lacks what others need."""
    if config.option.markexpr == "gpu" and collection_path.match("test_*.py"):
        return "mark.gpu" not in collection_path.read_text() or None
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """xdist cannot send the lone surrogates that stand for a file name that is not UTF-8."""
    report = yield
    report.sections = [
        (name, text.encode(errors="replace").decode()) for name, text in report.sections
    ]
    return report


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """The workers of one parallel run share it, so each codebook is built once."""
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["ENTROPY_WINDOW_CACHE"] = str(shared / "cache")


@pytest.fixture(scope="session")
def codec():
    return Codec.load("fast-v2")


@pytest.fixture(scope="session")
def splitter():
    return Splitter.load(device="cpu")


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """A folder with a small random model, which `edit` may change first."""

    def make(edit=None, seed=0, **shape):
        torch.manual_seed(seed)
        sizes = {"dim": 24, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "head_dim": 6}
        model = ByteModel(ModelConfig(**sizes | {"ffn_dim": 40, "max_seqlen": 128} | shape))
        with torch.no_grad():
            model.output.weight *= 4
            if edit:
                edit(model)
        folder = tmp_path_factory.mktemp("model")
        weights.save(model, folder)
        return folder

    return make


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "in" / "chunk.1.jsonl", records())


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


class Commands:
    """entropy-window in this process. Both ways of calling check the rule for logs."""

    def __init__(self, capture):
        self.capture = capture

    def call(self, *arguments):
        self.capture.readouterr()
        code = main.invoke(main.program, "entropy-window", [str(a) for a in arguments])
        self.stdout, stderr = self.capture.readouterr()
        return code, stderr + self.stdout

    def __call__(self, *arguments):
        code, log = self.call(*arguments)
        assert code == 0, log
        assert not re.search(ALARM_WORDS, re.sub(r"/pytest-\S*", "", log)), log
        return log

    def refuses(self, *arguments):
        code, self.log = self.call(*arguments)
        lines = [line for line in self.log.splitlines() if line.startswith("Error:")]
        assert code != 0 and len(lines) == 1 and "Traceback" not in self.log, self.log
        return lines[0]


@pytest.fixture
def ew(capfd):
    return Commands(capfd)


@pytest.fixture
def web():
    """`fault(handler)` may answer a request in the server's place."""
    state = SimpleNamespace(sent=0, fault=lambda handler: None, ranges=[], servers=[])

    class Handler(RangeHandler):
        def send_head(self):
            if state.fault(self):
                return None
            state.ranges.append(self.headers["Range"])
            return super().send_head()

        def copyfile(self, source, target):
            count = target.write(source.read())  # apart, since other threads add meanwhile
            state.sent += count

    def serve(folder, handler=Handler):
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        state.servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    state.serve = serve
    yield state
    for server in state.servers:
        server.shutdown()
        server.server_close()
