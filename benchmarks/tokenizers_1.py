"""`tokenizers` 1.0, loaded beside the 0.x that we depend on. It encodes many times as fast."""

import importlib.util
import zipfile
from functools import cache

from benchmarks.archives import FOLDER, download

PACKAGE = "tokenizers==1.0.1"
EXTENSION = "tokenizers/tokenizers.abi3.so"


@cache
def library():
    path = FOLDER / PACKAGE / EXTENSION
    if not path.exists():
        with zipfile.ZipFile(download(PACKAGE)) as wheel:
            wheel.extract(EXTENSION, FOLDER / PACKAGE)
    spec = importlib.util.spec_from_file_location("newer.tokenizers", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def compiled(tokenizer_json: str, threads: int | None = None):
    library().set_max_threads(threads)
    return library().Tokenizer.from_str(tokenizer_json).compile()
